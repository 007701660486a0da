"""Learns what the master, the minions and Consul have."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import replace
from typing import Any

from consul_mine_salt import programs
from consul_mine_salt.master import minions
from consul_mine_salt.moving import batches
from consul_mine_salt.moving.fleet import Fleet, Minion, Options, Published, Reply
from consul_mine_salt.moving.minion import options_of
from consul_mine_salt.node import Node
from consul_mine_salt.reading.question import Question, Scope


def fleet(node: Node, tgt: object = "*", tgt_type: str = "glob") -> Fleet:
    # A verdict on some of the datacenters would be no verdict.
    scope = Scope.of(node, strict=False, datacenter=None, allow_partial=False, skip_empty=False)
    # First, so that a master which cannot read Consul does not wait for the minions to say so.
    presence = _query(node, "presence", "--out=report", *scope.flags())
    mines = minions.cached_mines(node, tgt, tgt_type)
    grains = minions.cached_grains(node, tgt, tgt_type)
    published = _published(node, presence, replace(scope, include_down=True))
    returns = minions.ask(node, list(mines), "list", "consul_mine.describe")
    replies = {host: _reply(returned) for host, returned in returns.items()}

    master = options_of(node)
    everyone = [master, *(reply.options for reply in replies.values() if reply.options)]
    targets = {options.agentless for options in everyone if options.agentless}
    return Fleet(
        minions=[
            Minion(host, mine, grains.get(host) or {}, replies.get(host), published.get(host))
            for host, mine in mines.items()
        ],
        master=master,
        # As the master matches a compound target of mine.get.
        matches={t: set(minions.matching(node, t, "compound_pillar_exact", greedy=False)) for t in targets},
        mine_get=node.opts.get("mine_get"),
        strangers=[host for host, found in published.items() if found.state == "up" and host not in mines],
    )


def _reply(returned: minions.Return) -> Reply:
    if returned.is_unknown_function:
        return Reply()
    if returned.failed:
        return Reply(error=str(returned.value))
    try:
        return Reply(Options(**returned.value["options"]), returned.value["error"])
    except (KeyError, TypeError):
        return Reply(error="its extension is of another version than the master's")


def _published(node: Node, presence: dict[str, Any], scope: Scope) -> dict[str, Published]:
    grains = _query(node, "grains", *scope.flags(), "*")
    names = {name for found in presence.values() for name in found["functions"]}
    report = batches.report(node, Question("*", "glob", sorted(names), scope=scope))
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    markers = defaultdict(set)
    for name in report.values:
        for host, value in report.values[name].items():
            values[host][name] = value
        for host in report.restricted[name]:
            markers[host].add(name)
    return {
        host: Published(
            found["state"],
            found["remembers"],
            found["withheld_grains"],
            grains.get(host, {}),
            values[host],
            markers[host],
        )
        for host, found in presence.items()
    }


def _query(node: Node, subcommand: str, *arguments: str) -> Any:
    return json.loads(
        programs.run(node, programs.QUERY, subcommand, ["--min-hosts=0", *arguments], quiet=True)
    )
