"""Learns what the master, the minions and Consul have."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from consul_mine_salt import programs, stock
from consul_mine_salt.master import minions, setup
from consul_mine_salt.moving import describe
from consul_mine_salt.moving.fleet import Fleet, Minion, Published, Reader, Reply
from consul_mine_salt.node import Node
from consul_mine_salt.reading import query
from consul_mine_salt.reading.calls import Call
from consul_mine_salt.reading.question import Question, Scope, parse_target

# They have to fit on a command line.
_NAMES_AT_ONCE = 100
_LONGEST_NAME = 255


def fleet(node: Node, tgt: object, tgt_type: str) -> Fleet:
    # A verdict on some of the datacenters would be no verdict.
    scope = Scope.of(node, allow_partial=False)
    # First, so that a master which cannot read Consul does not wait for the minions to say so.
    presence = _query(node, "presence", "--out=report", *scope.flags())
    accepted = minions.accepted(node)
    switching = set(minions.matching(node, *parse_target(tgt, tgt_type)))
    mines = minions.cached_mines(node, "*", "glob")
    grains = minions.cached_grains(node, "*", "glob")
    replies = ask(node, switching, probe=True)

    master = describe.reader(node)
    readers = [reply.reader for reply in replies.values() if reply.reader]
    is_whole = switching == accepted
    askers = [*readers, master] if is_whole else readers
    matched = _targeted(node, {asked.call for reader in askers for asked in reader.calls})
    sources = {host for call, hosts in matched.items() for host in hosts if call.fun in mines.get(host, ())}
    replies.update(ask(node, sources - switching, probe=False))
    ids = sorted(switching | sources)
    names = {name for host in ids for name in mines.get(host, ())}
    published = _published(node, presence, names, replace(scope, include_down=True))
    agentless = {reader.agentless for reader in (master, *readers) if reader.agentless}
    return Fleet(
        minions=[
            Minion(
                host,
                mines.get(host, {}),
                grains.get(host) or {},
                replies.get(host),
                published.get(host),
                switching=host in switching,
            )
            for host in ids
        ],
        master=master if is_whole else None,
        master_problems=setup.problems(node),
        targeted=matched,
        matches={target: matching(node, target, "compound") for target in agentless},
        nodegroups=stock.nodegroups(node, Question("", "nodegroup", [])),
        strangers=[host for host, found in published.items() if found.has_agent and host not in accepted],
    )


def ask(node: Node, ids: Collection[str], probe: bool) -> dict[str, Reply]:
    """The replies of those minions that answer."""
    returns = minions.ask(node, sorted(ids), "list", "consul_mine.describe", probe=probe)
    return {host: _reply(returned) for host, returned in returns.items()}


def _targeted(node: Node, calls: set[Call]) -> dict[Call, set[str]]:
    """The minions that each call's target matches. Each distinct target is matched once."""
    hosts = {target: matching(node, *target) for target in {(call.tgt, call.tgt_type) for call in calls}}
    return {call: hosts[call.tgt, call.tgt_type] for call in calls}


def matching(node: Node, tgt: str, tgt_type: str) -> set[str]:
    """As the master matches a target of mine.get."""
    kind = {"pillar": "pillar_exact", "compound": "compound_pillar_exact"}.get(tgt_type, tgt_type)
    return set(minions.matching(node, tgt, kind, greedy=False))


def report(node: Node, question: Question) -> query.Report:
    """For any number of names, as Salt's mine may have them. One that Consul cannot hold has no host."""
    functions = question.functions
    whole = query.Report({name: {} for name in functions}, {name: [] for name in functions})
    names = [name for name in functions if _fits_consul(name)]
    for start in range(0, len(names), _NAMES_AT_ONCE):
        part = query.report(node, question.about(names[start : start + _NAMES_AT_ONCE]))
        whole.values.update(part.values)
        whole.restricted.update(part.restricted)
        whole.unsettled.update(part.unsettled)
        whole.undecided.extend(part.undecided)
    return whole


def _fits_consul(name: str) -> bool:
    plain = name.isprintable() and "," not in name and name == name.strip()
    return plain and 0 < len(name.encode()) <= _LONGEST_NAME


def _reply(returned: minions.Return) -> Reply:
    if returned.is_unknown_function:
        return Reply()
    if returned.failed:
        return Reply(error=str(returned.value))
    try:
        said = returned.value
        return Reply(Reader.parse(said["reader"]), said["error"], dict(said["functions"]))
    except (KeyError, TypeError, ValueError):
        return Reply(error="its extension is of another version than the master's")


def _published(node: Node, presence: dict[str, Any], in_salt: set[str], scope: Scope) -> dict[str, Published]:
    grains = _query(node, "grains", *scope.flags(), "*")
    names = in_salt.union(*(found["functions"] for found in presence.values()))
    consul = report(node, Question("*", "glob", sorted(names), scope=scope))
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    with_master = defaultdict(set)
    for name in consul.values:
        for host, value in consul.values[name].items():
            values[host][name] = value
        for host in (*consul.restricted[name], *consul.unsettled.get(name, ())):
            with_master[host].add(name)
    return {
        host: Published(
            found["state"],
            found["remembers"],
            found["withheld_grains"],
            found["private_grains"],
            grains.get(host, {}),
            values[host],
            with_master[host],
        )
        for host, found in presence.items()
    }


def _query(node: Node, subcommand: str, *arguments: str) -> Any:
    return json.loads(
        programs.run(node, programs.QUERY, subcommand, ["--min-hosts=0", *arguments], quiet=True)
    )
