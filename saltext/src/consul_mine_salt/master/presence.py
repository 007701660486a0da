"""Each host's state, for the runners."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from consul_mine_salt import programs, stock
from consul_mine_salt.errors import NeedsMaster
from consul_mine_salt.master import minions
from consul_mine_salt.node import Node
from consul_mine_salt.reading import query
from consul_mine_salt.reading.question import Question, Scope, parse_target

WITH_AN_AGENT = ("up", "drained", "unready")


def of_target(node: Node, tgt: object, tgt_type: str) -> dict[str, dict[str, Any]]:
    try:
        return _ask(node, tgt, tgt_type)
    except NeedsMaster:
        matched = set(minions.matching(node, tgt, tgt_type, greedy=False))
    return {host: presence for host, presence in _ask(node, "*", "glob").items() if host in matched}


def running(node: Node, tgt: object, tgt_type: str) -> list[str]:
    hosts = of_target(node, tgt, tgt_type)
    return sorted(host for host, presence in hosts.items() if presence["state"] in WITH_AN_AGENT)


def report(
    node: Node, tgt: object = "*", tgt_type: str = "glob", env: Mapping[str, str] | None = None
) -> dict[str, dict[str, Any]]:
    """With each host's functions too, for a target that needs no master."""
    return _ask(node, tgt, tgt_type, "report", env)


def _ask(
    node: Node, tgt: object, tgt_type: str, form: str = "json", env: Mapping[str, str] | None = None
) -> dict[str, dict[str, Any]]:
    question = Question(*parse_target(tgt, tgt_type), functions=[])
    flags = ["--min-hosts=0", f"--out={form}", *scope(node).flags()]
    with query.target_arguments(question, stock.nodegroups(node, question)) as target:
        text = programs.run(node, programs.QUERY, "presence", [*flags, *target], question.target_text, env)
    return dict(json.loads(text))


def scope(node: Node) -> Scope:
    return Scope.of(node, strict=None, datacenter=None, allow_partial=None, skip_empty=None)
