"""Consul's report, completed with what only the Salt master has."""

from __future__ import annotations

import json
import logging
from dataclasses import dataclass
from typing import Any

from consul_mine_salt import programs, stock
from consul_mine_salt.errors import MineError, ProgramFailed
from consul_mine_salt.node import Node
from consul_mine_salt.reading import agentless, query
from consul_mine_salt.reading.question import ByFunction, Question

log = logging.getLogger(__name__)

EMPTY_VALUES: tuple[object, ...] = (None, "", [], {})


@dataclass(frozen=True)
class Answer:
    """For one function."""

    # Salt's own values, sorted by id.
    values: dict[str, Any]
    # The state of each of those hosts that a default answer leaves out.
    away: dict[str, str]
    # The hosts whose values the master would not give to this reader.
    refused: list[str]
    # Whether Consul has no host at all.
    no_hosts: bool = False


def fetch(node: Node, question: Question, exclude_minion: bool = False) -> dict[str, Answer]:
    """One run of the program. The master is asked only about what the report leaves open."""
    report = query.report(node, question)
    if report.other_datacenters and not node.is_masterless:
        _refuse_minions_elsewhere(node, question, report)
    hosts = _matching_hosts(node, question, report)
    left_out = {node.id} if exclude_minion else set()
    open_hosts = {f: (_open_hosts(node, report, f) & hosts[f]) - left_out for f in question.functions}
    from_master = _masters_values(node, open_hosts)
    without_agent = agentless.values(node, question)
    answers = {}
    for function in question.functions:
        final = hosts[function] - open_hosts[function]
        values = {host: value for host, value in report.values[function].items() if host in final}
        values = {**without_agent.get(function, {}), **values, **from_master.get(function, {})}
        refused = sorted(open_hosts[function].intersection(report.restricted[function]) - values.keys())
        if question.scope.skip_empty:
            values = {host: value for host, value in values.items() if value not in EMPTY_VALUES}
        values = {host: values[host] for host in sorted(values) if host not in left_out}
        away = {host: state for host, state in report.away.get(function, {}).items() if host in values}
        answers[function] = Answer(values, away, refused, report.no_hosts)
    return answers


def explain_if_short(node: Node, question: Question, function: str, answer: Answer) -> None:
    """Warns when an answer is short for a reason that Salt keeps to itself."""
    # Between minions, a refusal is what allow_tgt is for.
    if answer.refused and node.is_master:
        log.warning(
            "mine.get left out %s of %d host(s), such as %s: it has allow_tgt, which admits only minions, "
            "or the mine_get ACL keeps it from the master. Ask from a minion, or run `salt-run cache.mine`",
            function,
            len(answer.refused),
            answer.refused[0],
        )
    if not answer.values and not answer.refused and _matches_a_host(node, question):
        log.warning(
            "mine.get: no matching host has the mine function %s. `consul-mine functions` lists the names",
            function,
        )


def _refuse_minions_elsewhere(node: Node, question: Question, local: query.Report) -> None:
    """Nothing says which datacenters to read. Another may have this master's minions, or another master's."""
    advice = "Set consul_mine:datacenter to the datacenters of this master's minions, or to all"
    others = question.about(question.functions, datacenters=tuple(local.other_datacenters), strict=False)
    try:
        report = query.report(node, others)
    except ProgramFailed as error:
        raise ProgramFailed(f"{error}\nConsul has several datacenters. {advice}", error.kind) from None
    matching = _matching_hosts(node, question, report)
    elsewhere = {function: hosts - local.hosts(function) for function, hosts in matching.items()}
    if minions := [host for hosts in _masters_values(node, elsewhere).values() for host in hosts]:
        raise MineError(f"{minions[0]} matches, and is in another datacenter of Consul. {advice}")


def _matching_hosts(node: Node, question: Question, report: query.Report) -> dict[str, set[str]]:
    hosts = {function: report.hosts(function) for function in question.functions}
    if not report.undecided:
        return hosts
    reason = f"the target {question.tgt!r} needs the Salt master, for pillar or for a private grain"
    matched = stock.ask_master(node, question, reason)
    return {f: hosts[f] - (set(report.undecided) - matched[f].keys()) for f in hosts}


def _open_hosts(node: Node, report: query.Report, function: str) -> set[str]:
    """Those on which Consul's word is not final. With no master, whatever Consul has is all there is."""
    restricted = set(report.restricted[function])
    if node.is_masterless:
        return restricted - report.values[function].keys()
    return restricted.union(report.unsettled.get(function, ()))


def _masters_values(node: Node, hosts: dict[str, set[str]]) -> ByFunction:
    """Those values of these hosts that the master has, and lets this reader have."""
    functions = [function for function in hosts if hosts[function]]
    if not functions:
        return {}
    reason = f"{functions[0]} of {min(hosts[functions[0]])} is not in Consul, so it needs the Salt master"
    given = stock.ask_master(node, Question(sorted(set().union(*hosts.values())), "list", functions), reason)
    return {f: {host: value for host, value in given[f].items() if host in hosts[f]} for f in functions}


def _matches_a_host(node: Node, question: Question) -> bool:
    """True if it is not known, as for a pillar target."""
    if not question.target_text:
        return False
    try:
        with query.target_arguments(question, stock.nodegroups(node, question)) as target:
            words = ["--min-hosts=0", *question.scope.host_flags(), *target]
            hosts = programs.run(node, programs.QUERY, "hosts", words, question.target_text, quiet=True)
    except MineError:
        return True
    return bool(json.loads(hosts))
