"""The half of `check` that runs on a minion. It returns names, never values."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any

from consul_mine_salt import programs
from consul_mine_salt.errors import MineError, ProgramFailed
from consul_mine_salt.moving.fleet import Options
from consul_mine_salt.node import Node
from consul_mine_salt.publishing import definitions, privacy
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
        master_only=privacy.master_only(node),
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


def _definitions(node: Node) -> dict[str, Entry]:
    if "_errors" in node.pillar:
        raise MineError("pillar failed to render, so mine_functions and master_only are not known")
    return {name: Entry.from_definition(name, item) for name, item in definitions.configured(node).items()}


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
