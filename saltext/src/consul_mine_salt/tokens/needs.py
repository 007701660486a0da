"""What a host's token has to cover: as the minion tells it, and as the master puts it together."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from salt.utils.data import traverse_dict_and_list

from consul_mine_salt import programs, secret_files
from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Node
from consul_mine_salt.publishing import definitions, service, token
from consul_mine_salt.publishing.values import plain
from consul_mine_salt.secret_files import digest

_SECONDS_FOR_SALT_CALL = 60


def of_minion(node: Node) -> dict[str, Any]:
    """Names and digests only, since this goes into the job cache."""
    # The minion's own copy of its pillar may be from before the edit that this grant is for.
    pillar = node.render_pillar()
    functions = {*definitions.configured(node), *_functions_in_pillar(pillar)}
    needs: dict[str, Any] = {}
    # A minion that may not read the token file cannot vouch for it, and so keeps its old tokens.
    with suppress(OSError, UnicodeError):
        needs["tokens"] = sorted(map(digest, _tokens_in_use(node)))
    # The agent may not be installed yet, or not be running.
    with suppress(MineError):
        flags = [f"--id={node.id}", f"--salt-config-dir={Path(node.opts['conf_file']).parent}"]
        # It runs salt-call, which need not be on the PATH of a minion in a virtual environment.
        env = {"PATH": os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])}
        needs["rules"] = programs.run(
            node, programs.AGENT, "policy", ["host", *flags], env=env, wait=_SECONDS_FOR_SALT_CALL, quiet=True
        )
    with suppress(MineError):
        status = service.status(node).facts
        functions.update(status["functions"])
        needs["withheld_grains"] = status.get("withheld_grains", [])
    return {**needs, "functions": sorted(functions)}


def _tokens_in_use(node: Node) -> set[str]:
    in_files = map(secret_files.read, (token.FORMULAS_FILE, token.agents_file(node)))
    return {str(node.option("consul_mine:token") or ""), *filter(None, in_files)}


def uses_only(reply: Mapping[str, Any], secret: str) -> bool:
    return reply.get("tokens") == [digest(secret)]


def combine(reply: Mapping[str, Any], pillar: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """One host of the input of `consul-mine grant`, which checks all of it. `reply` is from `of_minion`.

    A rule for the index spells out a grain's value. So Salt's grains come only in the agent's own rules,
    and from what the host has published.
    """
    told = reply.get("functions")
    functions = [*names, *_functions_in_pillar(pillar), *(told if isinstance(told, list) else [])]
    grains = traverse_dict_and_list(pillar, "consul_mine:agent:grains")
    needs = {
        "functions": [name for name in functions if isinstance(name, str)],
        "grains": _json_items(grains) if isinstance(grains, Mapping) else None,
        "rules": reply.get("rules"),
        "withheld_grains": reply.get("withheld_grains"),
        "secret_grains": traverse_dict_and_list(pillar, "consul_mine:agent:secret_grains"),
        "service": traverse_dict_and_list(pillar, "consul_mine:agent:ready:service"),
    }
    return _json_items({key: value for key, value in needs.items() if value is not None})


def _functions_in_pillar(pillar: Mapping[str, Any]) -> set[str]:
    names: set[str] = set()
    for key in ("mine_functions", "consul_mine:agent:mine_functions", "consul_mine:present"):
        # mine.update reports a section of the wrong shape. It is no reason to leave a host without a token.
        with suppress(MineError):
            names.update(definitions.by_name(traverse_dict_and_list(pillar, key)))
    return names


def _json_items(mapping: Mapping[str, Any]) -> dict[str, Any]:
    """Those that JSON can hold, so that one minion's oddity does not spoil the input for all."""
    items = {}
    for key, value in mapping.items():
        with suppress(ValueError, RecursionError):
            items.update(plain({key: value}))
    return items
