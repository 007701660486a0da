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
        return report(node, tgt, tgt_type, form="json")
    except NeedsMaster:
        matched = set(minions.matching(node, tgt, tgt_type, greedy=False))
    return {host: presence for host, presence in report(node, form="json").items() if host in matched}


def running(node: Node, tgt: object, tgt_type: str) -> list[str]:
    hosts = of_target(node, tgt, tgt_type)
    return sorted(host for host, presence in hosts.items() if presence["state"] in WITH_AN_AGENT)


def report(
    node: Node,
    tgt: object = "*",
    tgt_type: str = "glob",
    env: Mapping[str, str] | None = None,
    form: str = "report",
) -> dict[str, dict[str, Any]]:
    """For a target that needs no master. The default form has each host's functions too."""
    question = Question(*parse_target(tgt, tgt_type), functions=[])
    flags = ["--min-hosts=0", f"--out={form}", *Scope.of(node).flags()]
    with query.target_arguments(question, stock.nodegroups(node, question)) as target:
        text = programs.run(node, programs.QUERY, "presence", [*flags, *target], question.target_text, env)
    return dict(json.loads(text))
