"""The master's rules as its config files have them now.

`salt-run consul_mine.check` reads the files. Were the running master to keep the rules that it started
with, check would pass for calls in pillar and reactors that no rule covers yet.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import salt.config
import salt.utils.dictupdate
from salt.exceptions import SaltConfigurationError

from consul_mine_salt.node import Node

log = logging.getLogger(__name__)


def option(node: Node, name: str) -> Any:
    """`consul_mine:<name>`. While a file is broken, or none has that section, it is as the master started."""
    section = None
    if node.is_master and node.opts.get("conf_file"):
        main, included = Path(node.opts["conf_file"]), node.opts.get("default_include", "master.d/*.conf")
        try:
            files = [main, *Path(main.parent, included).parent.iterdir()]
            section = _section(
                main, included, tuple(file.stat().st_mtime_ns for file in files if file.exists())
            )
        except OSError as error:
            log.debug("The master's rules are those that it started with: %s", error)
    return section.get(name) if isinstance(section, Mapping) else node.option(f"consul_mine:{name}")


@lru_cache(maxsize=1)
def _section(main: Path, included: str, _times: tuple[int, ...]) -> object:
    try:
        config = salt.config.load_config(str(main), "", str(main), exit_on_config_errors=True)
        for pattern in (included, config.get("include", [])):
            more = salt.config.include_config(pattern, str(main), verbose=False, exit_on_config_errors=True)
            config = salt.utils.dictupdate.update(config, more)
    except (SaltConfigurationError, SystemExit):
        return None
    return config.get("consul_mine")
