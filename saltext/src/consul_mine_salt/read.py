"""Answers `mine.get`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from consul_mine_salt import programs, stock
from consul_mine_salt.errors import NeedsMaster
from consul_mine_salt.min_hosts import NO_MINIMUM, MinHosts
from consul_mine_salt.node import Node
from consul_mine_salt.question import ByFunction, Question


def from_consul(node: Node, question: Question, minimum: MinHosts, exclude: bool = False) -> dict[str, Any]:
    return question.shape(minimum.reach(lambda: live_answer(node, question, minimum, exclude)))


def from_stock(get: Callable[[], Any], question: Question, minimum: MinHosts) -> dict[str, Any]:
    """Holds Salt's own answer to the minimum, so that a state which asks for one can go back."""
    return question.shape(minimum.reach(lambda: question.unshape(get())))


def live_answer(node: Node, question: Question, minimum: MinHosts, exclude: bool = False) -> ByFunction:
    report = live_report(node, question, minimum)
    withheld = {
        function: [host for host in hosts if not (exclude and host == node.id)]
        for function, hosts in report.restricted.items()
    }
    granted = _restricted_values(node, withheld)
    answer = {}
    for function in question.functions:
        hosts = {**report.values[function], **granted.get(function, {})}
        answer[function] = {host: hosts[host] for host in sorted(hosts) if not (exclude and host == node.id)}
    return answer


def live_report(node: Node, question: Question, minimum: MinHosts = NO_MINIMUM) -> programs.Report:
    """What Consul holds for the target. For a pillar target, the master says which hosts match."""
    if question.tgt_type == "list" and not question.target_text:
        return _report_for(node, question, {function: {} for function in question.functions})
    try:
        return programs.report(node, question, minimum, stock.nodegroups(node, question))
    except NeedsMaster:
        reason = (
            f"the target {question.tgt!r} needs the Salt master, since Consul has no pillar or range data"
        )
    return _report_for(node, question, stock.ask_master(node, question, reason))


def _report_for(node: Node, question: Question, matched: ByFunction) -> programs.Report:
    # Asked even when nothing matched, so that an outage never passes for an empty answer.
    live = programs.report(node, replace(question, tgt="*", tgt_type="glob"), MinHosts())
    return programs.Report(
        {f: {h: value for h, value in hosts.items() if h in matched[f]} for f, hosts in live.values.items()},
        {f: [h for h in hosts if h in matched[f]] for f, hosts in live.restricted.items()},
    )


def _restricted_values(node: Node, withheld: dict[str, list[str]]) -> ByFunction:
    """Those of the values with allow_tgt that the master lets this minion have."""
    functions = [function for function, hosts in withheld.items() if hosts]
    if not functions:
        return {}
    owners = sorted({host for hosts in withheld.values() for host in hosts})
    first = functions[0]
    reason = f"{first} of {withheld[first][0]} has allow_tgt, so it needs the Salt master"
    granted = stock.ask_master(node, Question(owners, "list", functions), reason)
    return {f: {host: granted[f][host] for host in withheld[f] if host in granted[f]} for f in functions}
