"""What only the master knows of a minion's mine. The external pillar has it as `consul_mine:from_master`."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import salt.cache
import salt.version
from salt.exceptions import SaltException
from salt.utils.data import traverse_dict_and_list

from consul_mine_salt.node import Node

log = logging.getLogger(__name__)

# The ways to write a regular expression that every id matches.
_EVERY_ID = re.compile(r"\^?(\.?|\.[*+]\$?|\(\.[*+]\)\$?)")


def for_pillar(opts: Mapping[str, Any], minion: str) -> dict[str, Any]:
    """Runs on the master."""
    facts: dict[str, Any] = {"open_to_all": open_to_all(opts)}
    bank, key = (
        ("mine", minion) if salt.version.__version_info__[0] >= 3008 else (f"minions/{minion}", "mine")
    )
    try:
        facts["names"] = sorted(map(str, salt.cache.factory(dict(opts)).fetch(bank, key) or ()))
    except SaltException as error:
        # The minion stays unsettled, which is slower and still right.
        log.warning("Cannot read the mine of %s: %s", minion, error)
    return facts


def open_to_all(opts: Mapping[str, Any]) -> list[str] | None:
    """The patterns of functions that `mine_get` gives to any minion, one that joins later too.

    None if the master has no such ACL.
    """
    if "mine_get" not in opts:
        return None
    rules = opts["mine_get"].items() if isinstance(opts["mine_get"], Mapping) else ()
    lists = [
        patterns for ids, patterns in rules if isinstance(patterns, list) and _EVERY_ID.fullmatch(str(ids))
    ]
    return [str(pattern) for patterns in lists for pattern in patterns]


def is_open(name: str, patterns: Sequence[str] | None) -> bool:
    try:
        return patterns is None or any(re.match(pattern, name) for pattern in patterns)
    except re.error:
        return False


def current_names(node: Node) -> list[str] | None:
    """The names that Salt's mine holds of this minion now, or None if the master does not say."""
    if node.option("consul_mine:from_master") is None:
        return None
    # The minion's own copy of its pillar lacks what was sent since, and so may the master's cache.
    try:
        pillar = node.render_pillar(clean_cache=True)
    except SaltException as error:
        log.warning("Cannot ask the master what its mine holds: %s", error)
        return None
    names = traverse_dict_and_list(pillar, "consul_mine:from_master:names")
    return None if names is None else list(names)
