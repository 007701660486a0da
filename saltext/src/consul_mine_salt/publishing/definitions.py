"""A minion's `mine_functions`."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Node

# Lowest rank first. Asked for all at once, config.merge drops a list that meets a mapping.
_SOURCES = ("pillar", "master", "opts")


def configured(node: Node) -> dict[str, Any]:
    """A copy, since Salt strips allow_tgt from a definition as it parses it."""
    return copy.deepcopy({name: definition for layer in layers(node) for name, definition in layer.items()})


def layers(node: Node) -> list[dict[str, Any]]:
    """What each source defines, the lowest rank first."""
    omissions = [{f"omit_{other}": True for other in _SOURCES if other != source} for source in _SOURCES]
    return [by_name(node.functions["config.merge"]("mine_functions", {}, **omit)) for omit in omissions]


def wanted(node: Node, mine_functions: object) -> dict[str, Any]:
    """What `mine.update` runs, given its argument."""
    return by_name(mine_functions) if mine_functions else configured(node)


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
