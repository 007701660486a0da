"""Keeps Consul true for a minion that has gone back to stock mode.

Its agent still holds the values of before, and readers take its word as final. So each write to
Salt's mine replaces that name in Consul with a marker, which sends readers to the master.
"""

from __future__ import annotations

import logging
from pathlib import Path

from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Node
from consul_mine_salt.publishing import definitions, delivery
from consul_mine_salt.publishing.delivery import Change
from consul_mine_salt.publishing.entry import Entry
from consul_mine_salt.publishing.minion_report import MinionReport

log = logging.getLogger(__name__)


def note_that_consul_has_the_mine(node: Node) -> None:
    try:
        _note(node).touch()
    except OSError as error:
        raise MineError(f"cannot write to the minion's cache: {error}") from None


def has_consul_had_the_mine(node: Node) -> bool:
    return _note(node).exists()


def follow(node: Node, function: str, *arguments: object) -> None:
    """Call this after Salt's own `function` has written. It never fails that write."""
    if node.is_master or node.is_masterless or not has_consul_had_the_mine(node):
        return
    # A complete report would drop the functions that the failed files define.
    if function == "update" and node.has_broken_pillar:
        return
    try:
        delivery.deliver(node, _change(node, function, *arguments), delivery.BRIEF_WAIT)
    except MineError as error:
        log.info("The agent was not told of mine.%s: %s", function, error)


def _change(node: Node, function: str, first: object = None, mine_functions: object = None) -> Change:
    if function == "flush":
        return Change("flush")
    if function == "delete":
        return Change("delete", str(first))
    is_update = function == "update"
    complete = is_update and not mine_functions
    wanted = definitions.wanted(node, mine_functions) if is_update else {str(first): None}
    report = MinionReport(node, complete, clear=is_update and bool(first))
    for entry in (Entry.from_definition(*item) for item in wanted.items()):
        if report.can_hand_over(entry):
            report.add(entry)
        else:
            report.mark(entry)
    return Change("import", document=report.document)


def _note(node: Node) -> Path:
    return Path(node.opts["cachedir"], "consul_mine.reported")
