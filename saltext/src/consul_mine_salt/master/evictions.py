"""Keeps the evictions in Consul in step with the master's accepted keys."""

from __future__ import annotations

import json
import logging
import shlex
from collections.abc import Mapping, Set
from contextlib import AbstractContextManager
from pathlib import Path

from consul_mine_salt import programs
from consul_mine_salt.errors import MineError
from consul_mine_salt.master import files, minions
from consul_mine_salt.master.ledger import Ledger
from consul_mine_salt.node import Node

log = logging.getLogger(__name__)

# Keeps a command line short, and a run of the program within its time.
_IDS_AT_ONCE = 100
# No minion can have an id with a slash.
_NO_HOST = "consul-mine/no-host"


def follow_keys(node: Node, env: Mapping[str, str]) -> None:
    """One round. What it cannot finish stays in the ledger for the next."""
    with open_ledger(node) as ledger:
        refused = ledger.observe(minions.accepted(node))
        if refused:
            log.error(
                "%d keys, most of the fleet, were deleted at once, so none of their hosts is evicted "
                "or loses its token. If they are to be, run: consul-mine evict -- %s",
                len(refused),
                shlex.join(sorted(refused)),
            )
        if not ledger.needs_marks:
            return
        ledger.compare(set(json.loads(_evict(node, env, "--list"))))
        for ids in batches(ledger.to_evict):
            _evict(node, env, "--", *ids)
            ledger.to_evict.difference_update(ids)
            log.warning("Evicted from the mine, since their keys were deleted: %s", ", ".join(ids))
        for ids in batches(ledger.to_lift):
            _evict(node, env, "--lift", "--", *ids)
            ledger.to_lift.difference_update(ids)
            log.warning("No longer evicted from the mine: %s", ", ".join(ids))


def check_rights(node: Node, env: Mapping[str, str]) -> None:
    """Fails unless an eviction would work. Changes nothing."""
    _evict(node, env, "--lift", "--", _NO_HOST)


def readmit(node: Node, ids: Set[str], env: Mapping[str, str]) -> list[str]:
    """Lift evictions so that the engine does not put them back. Returns the hosts that had one."""
    if not ids:
        raise MineError("give the ids of the hosts to readmit")
    with open_ledger(node) as ledger:
        ledger.readmit(ids)
        lifted = _evict(node, env, "--lift", "--out=json", "--", *sorted(ids))
        ledger.to_lift -= ids
    return sorted(host for host, outcome in json.loads(lifted).items() if outcome == "lifted")


def open_ledger(node: Node) -> AbstractContextManager[Ledger]:
    file = Path(node.opts["cachedir"], "consul_mine_keeper.json")
    # The keys of a first look were not accepted just now, so their marks are not to be lifted.
    return files.editing(file, Ledger.load, new=lambda: Ledger(accepted=minions.accepted(node)))


def batches(ids: Set[str]) -> list[list[str]]:
    ordered = sorted(ids)
    return [ordered[start : start + _IDS_AT_ONCE] for start in range(0, len(ordered), _IDS_AT_ONCE)]


def _evict(node: Node, env: Mapping[str, str], *arguments: str) -> str:
    return programs.run(node, programs.QUERY, "evict", [*minions.datacenter_flags(node), *arguments], env=env)
