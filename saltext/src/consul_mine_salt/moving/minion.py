"""The halves of `check` and `copy` that run on a minion. They return names, never values."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from typing import Any

from consul_mine_salt import programs, stock
from consul_mine_salt.errors import MineError, ProgramFailed
from consul_mine_salt.moving.fleet import Options
from consul_mine_salt.node import Node
from consul_mine_salt.publishing import definitions
from consul_mine_salt.publishing.entry import Entry
from consul_mine_salt.reading import agentless, query
from consul_mine_salt.reading.min_hosts import NO_MINIMUM
from consul_mine_salt.reading.question import Question
from consul_mine_salt.reading.rules import Rules


def options_of(node: Node) -> Options:
    """Those of the master too."""
    defined = {} if node.is_master else _definitions(node)
    return Options(
        mode=node.mode.value,
        agentless=agentless.target(node),
        master_only=definitions.master_only_globs(node),
        include_down=[asdict(rule) for rule in Rules.of(node).include_down],
        functions={name: entry.function for name, entry in defined.items()},
    )


def describe(node: Node) -> dict[str, Any]:
    options = options_of(node)
    try:
        query.report(node, Question([node.id], "list", ["test.ping"]), NO_MINIMUM)
        _agents_functions(node)
    except MineError as error:
        return {"options": asdict(options), "error": str(error)}
    return {"options": asdict(options), "error": None}


def copy(node: Node, plan: Mapping[str, Any], names: Collection[str], test: bool) -> dict[str, list[str]]:
    """`names` are those to copy although no `mine_functions` defines them."""
    own = plan.get(node.id, {"values": [], "markers": []})
    planned = [*own["values"], *own["markers"]]
    defined, master_only = _definitions(node), definitions.master_only_globs(node)
    # The agent may have a value that Consul lacks: one sent since the plan was made, or one that is denied.
    statuses = _agents_functions(node)
    missing = [name for name in planned if statuses.get(name) not in ("ok", "restricted", "denied")]
    entries = [defined.get(name, Entry(name, name)) for name in missing]
    denied = [
        f"{name}: the agent has it, and its token may not write it"
        for name in planned
        if statuses.get(name) == "denied"
    ]

    outcome: dict[str, list[str]] = {"copied": [], "marked": [], "not_listed": [], "failed": denied}
    items, wanted = {}, []
    for entry in entries:
        if (
            entry.name in own["markers"]
            or entry.allow_tgt
            or definitions.is_master_only(entry.name, master_only, defined)
        ):
            items[entry.name] = entry.for_agent(hand_over=False, master_only=True)
            outcome["marked"].append(entry.name)
        elif entry.name in defined or entry.name in names:
            wanted.append(entry)
        else:
            outcome["not_listed"].append(entry.name)

    for entry in _with_salts_values(node, wanted):
        item = entry.for_agent(hand_over=False)
        if "error" in item:
            outcome["failed"].append(
                f"{entry.name}: {item['error']}; consul_mine:master_only keeps it on the master"
            )
        else:
            items[entry.name] = item
            outcome["copied"].append(entry.name)
    if items and not test:
        programs.tell_agent(node, "import", document={"functions": items})
    return outcome


def _definitions(node: Node) -> dict[str, Entry]:
    if "_errors" in node.pillar:
        raise MineError("pillar failed to render, so mine_functions and master_only are not known")
    return {name: Entry.from_definition(name, item) for name, item in definitions.configured(node).items()}


def _with_salts_values(node: Node, entries: list[Entry]) -> list[Entry]:
    if not entries:
        return []
    question = Question([node.id], "list", [entry.name for entry in entries])
    found = stock.ask_master(node, question, "copying needs the Salt master")
    denied = "the master does not give the minion its own value, as under a mine_get ACL"
    return [
        replace(entry, value=found[entry.name][node.id])
        if node.id in found[entry.name]
        else replace(entry, error=denied)
        for entry in entries
    ]


def _agents_functions(node: Node) -> dict[str, Any]:
    """The status of each name that the agent has."""
    try:
        status = programs.run(node, programs.AGENT, "status", ["--out=json"], quiet=True)
    except ProgramFailed as error:
        # An agent that prints a status was reached, whatever that says.
        if not error.output:
            raise
        status = error.output
    return dict(json.loads(status)["functions"])
