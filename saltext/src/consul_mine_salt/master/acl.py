"""Has the minions follow a change of the master's `mine_get` ACL.

A minion learns the ACL from its pillar, which it would keep for as long as it runs. Each is asked until
it has reported under the new one.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from consul_mine_salt.master import evictions, files, minions, setup
from consul_mine_salt.node import Node
from consul_mine_salt.publishing import from_master


@dataclass
class _Told:
    open_to_all: list[str] | None = None
    # The minions that have yet to follow that.
    waiting: list[str] = field(default_factory=list)


def tell_minions(node: Node, retries: minions.Retries) -> None:
    """One round."""
    if not setup.has_pillar(node.opts):
        return
    open_to_all = from_master.open_to_all(node.opts)
    with _open(node) as told:
        if told.open_to_all != open_to_all:
            told.open_to_all, told.waiting = open_to_all, sorted(minions.with_agents(node))
        elif told.waiting:
            told.waiting = sorted(minions.accepted(node).intersection(told.waiting))
    # In batches, since each minion has the master render its pillar.
    for ids in evictions.batches(set(retries.take_due(set(told.waiting)))):
        returns = minions.ask(node, ids, "list", "consul_mine.follow_acl", open_to_all=open_to_all)
        done = {id_ for id_, reply in returns.items() if reply.value is True or reply.is_unknown_function}
        with _open(node) as told:
            told.waiting = sorted(set(told.waiting) - done)


def _open(node: Node) -> AbstractContextManager[_Told]:
    return files.editing(Path(node.opts["cachedir"], "consul_mine_acl.json"), _Told)
