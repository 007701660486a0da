"""Answers `mine.get`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from consul_mine_salt import options, stock
from consul_mine_salt.errors import NeedsMaster
from consul_mine_salt.node import Node
from consul_mine_salt.reading import agentless, missing_values, query
from consul_mine_salt.reading.min_hosts import NO_MINIMUM, MinHosts
from consul_mine_salt.reading.question import ByFunction, Question, Scope
from consul_mine_salt.reading.rules import Rules


def get(
    node: Node,
    tgt: object,
    fun: object,
    tgt_type: str | None,
    *,
    exclude_minion: bool = False,
    min_hosts: object = None,
    wait: object = None,
    include_down: object = None,
    strict: object = None,
    datacenter: object = None,
    allow_partial: object = None,
    skip_empty: object = None,
) -> dict[str, Any]:
    """`consul_mine.get`, with its arguments as the caller wrote them."""
    scope = Scope.of(node, strict, datacenter, allow_partial, skip_empty)
    question = replace(Question.parse(tgt, fun, tgt_type), scope=scope)
    if include_down is None:
        rules = Rules.of(node)
        with_down = [function for function in question.functions if rules.includes_down(tgt, function)]
    else:
        with_down = question.functions if options.boolean("include_down", include_down) else []
    minimum = MinHosts.parse(min_hosts, wait)

    def read() -> ByFunction:
        found: ByFunction = {}
        for part in question.split(with_down):
            found.update(answer(node, part, minimum, exclude_minion))
        return {function: found[function] for function in question.functions}

    return question.shape(minimum.reach(read))


def from_stock(
    ask: Callable[[], Any], tgt: object, fun: object, tgt_type: str, min_hosts: object, wait: object
) -> Any:
    """Holds Salt's own answer to `min_hosts`, so that a state which asks for that can go back."""
    minimum = MinHosts.parse(min_hosts, wait)
    if not minimum.count:
        return ask()
    question = Question.parse(tgt, fun, tgt_type)
    return question.shape(minimum.reach(lambda: question.unshape(ask())))


def answer(
    node: Node, question: Question, minimum: MinHosts = NO_MINIMUM, exclude: bool = False
) -> ByFunction:
    """Consul's values, with those that only the master has."""
    # The program does not see agentless hosts, so it cannot be left to count.
    report = live_report(node, question, NO_MINIMUM if agentless.target(node) else minimum)
    left_out = {node.id} if exclude else set()
    restricted = {
        f: [host for host in hosts if host not in left_out] for f, hosts in report.restricted.items()
    }
    granted = _restricted_values(node, restricted)
    from_salt = agentless.values(node, question)
    merged = {}
    for function in question.functions:
        hosts = {**from_salt.get(function, {}), **report.values[function], **granted.get(function, {})}
        if question.scope.skip_empty:
            hosts = {host: value for host, value in hosts.items() if value not in (None, "", [], {})}
        merged[function] = {host: hosts[host] for host in sorted(hosts) if host not in left_out}
        if not minimum.time_left:
            missing_values.warn(node, question, function, hosts, report.restricted[function])
    return merged


def live_report(node: Node, question: Question, minimum: MinHosts = NO_MINIMUM) -> query.Report:
    """What Consul holds for the target. Where Consul cannot tell which hosts match, the master says."""
    if question.tgt_type == "list" and not question.target_text:
        return _report_for(node, question, {function: {} for function in question.functions})
    try:
        return query.report(node, question, minimum, stock.nodegroups(node, question))
    except NeedsMaster as error:
        reason = f"{error}\nOnly the master can match the target {question.tgt!r}"
    return _report_for(node, question, stock.ask_master(node, question, reason))


def _report_for(node: Node, question: Question, matched: ByFunction) -> query.Report:
    ids = sorted({host for hosts in matched.values() for host in hosts})
    if not ids:
        # Consul is asked even so, so that an outage never passes for an empty answer.
        ids, question = [node.id], replace(question, scope=replace(question.scope, strict=False))
    live = query.report(node, replace(question, tgt=ids, tgt_type="list"), NO_MINIMUM)
    return query.Report(
        {f: {h: value for h, value in hosts.items() if h in matched[f]} for f, hosts in live.values.items()},
        {f: [h for h in hosts if h in matched[f]] for f, hosts in live.restricted.items()},
    )


def _restricted_values(node: Node, restricted: dict[str, list[str]]) -> ByFunction:
    """Those of the values that only the master holds which it lets this minion have."""
    functions = [function for function, hosts in restricted.items() if hosts]
    if not functions:
        return {}
    owners = sorted({host for hosts in restricted.values() for host in hosts})
    first = functions[0]
    reason = f"{first} of {restricted[first][0]} has allow_tgt or is master_only, so it needs the Salt master"
    granted = stock.ask_master(node, Question(owners, "list", functions), reason)
    return {f: {host: granted[f][host] for host in restricted[f] if host in granted[f]} for f in functions}
