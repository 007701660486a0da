"""A minion's `mine_functions`, and which of its names only the master may hold."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from consul_mine_salt import options
from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Node

# Salt's Docker module sends this unasked, with the environment of every container.
_DOCKER = "docker.ps"
# Lowest rank first. Asked for all at once, config.merge drops a list that meets a mapping.
_SOURCES = ("pillar", "master", "opts")


def configured(node: Node) -> dict[str, Any]:
    """A copy, since Salt strips allow_tgt from a definition as it parses it."""
    merged: dict[str, Any] = {}
    for source in _SOURCES:
        others = {f"omit_{other}": True for other in _SOURCES if other != source}
        merged.update(by_name(node.functions["config.merge"]("mine_functions", {}, **others)))
    return copy.deepcopy(merged)


def by_name(mine_functions: object) -> dict[str, Any]:
    """Takes a mapping, or a list of names and mappings."""
    definitions: dict[str, Any] = {}
    for item in mine_functions if isinstance(mine_functions, list) else [mine_functions or {}]:
        if isinstance(item, Mapping):
            definitions.update((str(name), definition) for name, definition in item.items())
        elif isinstance(item, str) and isinstance(mine_functions, list):
            definitions[item] = None
        else:
            raise MineError(
                f"mine_functions has a {type(item).__name__} in the wrong place; "
                "give a mapping of names to their arguments, or a list of names and such mappings"
            )
    return definitions


def master_only_globs(node: Node) -> list[str]:
    return options.names("consul_mine:master_only", node.option("consul_mine:master_only"))


def is_master_only(name: str, globs: list[str], defined: Mapping[str, Any]) -> bool:
    if any(fnmatchcase(name, glob) for glob in globs):
        return True
    return name == _DOCKER and name not in defined and f"!{_DOCKER}" not in globs
