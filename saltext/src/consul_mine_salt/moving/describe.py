"""What a minion or the master says of itself to `check` and `readers`: options and names, never values."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from consul_mine_salt import programs
from consul_mine_salt.errors import MineError, ProgramFailed
from consul_mine_salt.moving.fleet import Asked, Reader
from consul_mine_salt.node import Node
from consul_mine_salt.publishing import definitions
from consul_mine_salt.publishing.entry import Entry
from consul_mine_salt.reading import agentless, query
from consul_mine_salt.reading.calls import Call, Record
from consul_mine_salt.reading.question import Question
from consul_mine_salt.reading.rules import Rules


def reader(node: Node) -> Reader:
    record, rules = Record(node), Rules.of(node)
    calls = record.calls()

    def asked(call: Call) -> Asked:
        decision = rules.decide(call)
        if decision.by is None and record.is_for_certificates(call):
            return Asked(call, True, "certificates")
        if decision.by == "rule" and rules.contradict(call):
            return Asked(call)
        return Asked(call, bool(decision.include_down), decision.by)

    return Reader(
        mode=node.mode.value,
        agentless=agentless.target(node),
        public_grains=node.names("consul_mine:public_grains"),
        calls=[asked(call) for call in calls],
        overflowed=record.overflowed,
        rules={str(rule): any(map(rule.covers, calls)) for rule in (*rules.include_down, *rules.live_only)},
    )


def minion(node: Node, probe: bool) -> dict[str, Any]:
    """With `probe`, `error` says why it cannot read Consul or reach its agent."""
    if node.has_broken_pillar:
        raise MineError("pillar failed to render, so its options and mine_functions are not known")
    defined = definitions.configured(node)
    return {
        "reader": asdict(reader(node)),
        "functions": {name: Entry.from_definition(name, item).function for name, item in defined.items()},
        "error": _probe(node) if probe else None,
    }


def _probe(node: Node) -> str | None:
    try:
        query.report(node, Question([node.id], "list", ["test.ping"]))
        programs.run(node, programs.AGENT, "status", ["--out=json"], quiet=True)
    except MineError as error:
        # An agent that prints a status was reached, whatever that says.
        if not (isinstance(error, ProgramFailed) and error.output):
            return str(error)
    return None
