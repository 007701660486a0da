"""The options of a minion's last pillar that rendered.

A pillar that fails to render lacks the failed files. Were the mode in one, `mine.get` would give dead
hosts, and were the rules, an ensemble would lose members. Such a pillar is to be expected: one that
calls the mine fails while Consul is away.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from salt.utils.data import traverse_dict_and_list

from consul_mine_salt import options, secret_files
from consul_mine_salt.errors import MineError

log = logging.getLogger(__name__)

_FILE = "consul_mine_options.json"
# Those that say which mine is used, and what a read of it gives. No token goes to disk here:
# a call that lacks one is denied, and fails.
_KEYS = (
    *("consul_mine:mode", "consul_mine:include_down", "consul_mine:live_only", "consul_mine:agentless"),
    *("consul_mine:datacenter", "consul_mine:allow_partial", "consul_mine:timeout"),
    *("consul_mine:prefix", "consul_mine:agent:prefix", "consul_mine:state_dir"),
    *("consul:url", "consul.url", "consul:token_file", "consul.token_file"),
)


def keep(cachedir: str, pillar: Mapping[str, Any]) -> None:
    """A minion whose pillar has never had one of the options gets no file."""
    keys = (key for key in _KEYS if options.may_hold(pillar, key))
    found = {key: value for key in keys if (value := traverse_dict_and_list(pillar, key)) is not None}
    file, text = Path(cachedir, _FILE), json.dumps(found, default=str)
    try:
        if text != (secret_files.read(file) or "{}"):
            secret_files.write(file, text)
    except (OSError, UnicodeError) as error:
        log.warning("A pillar that fails to render will lose its consul_mine options: %s", error)


def recall(cachedir: str) -> dict[str, Any]:
    file = Path(cachedir, _FILE)
    try:
        return dict(json.loads(secret_files.read(file) or "{}"))
    except (OSError, ValueError, TypeError) as error:
        raise MineError(f"pillar failed to render, and {file} cannot stand in: {error}") from None
