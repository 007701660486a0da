"""The document that the agent's `import` reads."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from consul_mine_salt import options
from consul_mine_salt.node import Node
from consul_mine_salt.publishing import definitions
from consul_mine_salt.publishing.entry import Entry
from consul_mine_salt.publishing.values import plain

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MinionReport:
    """`failures` name the entries that no reader will get."""

    document: dict[str, Any]
    failures: list[str]

    @classmethod
    def of(cls, node: Node, entries: Sequence[Entry], complete: bool, clear: bool) -> MinionReport:
        """`complete` says that the entries are all of the minion's `mine_functions`."""
        globs, defined = definitions.master_only_globs(node), definitions.configured(node)
        # With mine_enabled off, Salt runs the functions when it is told to, and never by itself.
        hand_over = complete and bool(node.opts.get("mine_enabled", True))
        functions, failures = {}, []
        for entry in entries:
            # A send cannot make public what mine_functions restricts.
            restricted = bool(Entry.from_definition(entry.name, defined.get(entry.name)).allow_tgt)
            item = entry.for_agent(
                hand_over, restricted or definitions.is_master_only(entry.name, globs, defined)
            )
            if complete or "error" not in item:
                functions[entry.name] = item
            if "error" in item and not entry.error:
                failures.append(f"{entry.name} cannot go to Consul: {item['error']}")
            if "restricted" in item and node.is_masterless:
                failures.append(
                    f"{entry.name} has allow_tgt or is master_only, so it needs the Salt master, "
                    "and this minion has no master"
                )
        document = {"complete": complete, "clear": bool(clear), "functions": functions}
        # With --skip-grains there are none, and the agent should keep those that it has.
        if node.grains:
            document["grains"] = _plain_grains(node.grains)
        # Only when they are set, since an agent of version 0.1 refuses both keys.
        if options.boolean("consul_mine:remember", node.option("consul_mine:remember")):
            document["remember"] = True
        if globs:
            document["master_only"] = globs
        return cls(document, failures)


def _plain_grains(grains: Mapping[str, Any]) -> dict[str, Any]:
    converted = {}
    for name, value in grains.items():
        try:
            converted.update(plain({name: value}))
        except ValueError as error:
            log.warning("The grain %s cannot go to Consul: %s", name, error)
    return converted
