"""The engine's work on tokens. Each method is one round, which is safe to repeat."""

from __future__ import annotations

import logging
import queue
import time

from consul_mine_salt.master import evictions, minions, presence
from consul_mine_salt.node import Node
from consul_mine_salt.secret_files import digest
from consul_mine_salt.tokens import grants
from consul_mine_salt.tokens.store import TokenStore

log = logging.getLogger(__name__)

# A listing has every token of the fleet, so it is read this rarely unless the accepted keys change.
_SECONDS_BETWEEN_LISTINGS = 20
_SECONDS_BETWEEN_PRESENCES = 10
# A function that fails for its own reasons looks like one that is denied, and may do so for ever.
_UPDATE_AGAIN_AFTER = 60


class Upkeep:
    def __init__(self, node: Node) -> None:
        self._node, self._store = node, TokenStore(node.opts)
        self._keys: set[str] = set()
        self._next_listing = self._next_presence = self._next_update = time.monotonic()
        self._lacking: dict[str, object] = {}
        self._denied: queue.SimpleQueue[str] = queue.SimpleQueue()

    def note_denial(self, minion: str) -> None:
        """Any minion can claim this of any other. The names to allow come from the host's own record."""
        self._denied.put(minion)

    def revoke_deleted(self) -> None:
        """Waits for each eviction, since an agent needs its token to read its mark."""
        with evictions.open_ledger(self._node) as ledger:
            due = ledger.to_revoke - ledger.to_evict
        for ids in evictions.batches(due):
            grants.revoke(self._node, ids, by_hand=False)
            self._next_listing = time.monotonic()
            with evictions.open_ledger(self._node) as ledger:
                ledger.to_revoke.difference_update(ids)

    def grant_accepted(self) -> None:
        """Also follows what another master has rotated or revoked."""
        keys = minions.accepted(self._node)
        if keys == self._keys and time.monotonic() < self._next_listing:
            return
        self._keys, self._next_listing = keys, time.monotonic() + _SECONDS_BETWEEN_LISTINGS
        with_agents = minions.with_agents(self._node)
        # Under the lock, so that a token which `grant` has just stored is in the listing.
        with self._store.granted() as granted:
            gone, due = granted.compare(grants.listing(self._node), with_agents)
            for minion in gone:
                self._store.delete(minion)
            if revoked := sorted(gone.intersection(granted.revoked)):
                log.warning("Consul has no token for %s until consul_mine.grant is run", ", ".join(revoked))
        for ids in evictions.batches(due):
            outcomes = grants.run_grant(self._node, grants.needs_of(self._node, ids, {}))
            grants.keep(self._node, outcomes)
            _log(outcomes)

    def allow_denied(self) -> None:
        ids = set()
        while not self._denied.empty():
            ids.add(self._denied.get())
        self._update({minion: {} for minion in ids & self._keys})

    def update_lacking(self) -> None:
        """Updates the policies of the hosts that show, in Consul, that they may lack a rule."""
        if time.monotonic() < self._next_presence:
            return
        self._next_presence = time.monotonic() + _SECONDS_BETWEEN_PRESENCES
        lacking: dict[str, object] = {
            host: (facts["failing"], facts["unindexed"])
            for host, facts in presence.report(self._node).items()
            if host in self._keys
            and facts["state"] in presence.WITH_AN_AGENT
            and (facts["failing"] or facts["unindexed"])
        }
        if time.monotonic() >= self._next_update:
            self._lacking, self._next_update = {}, time.monotonic() + _UPDATE_AGAIN_AFTER
        self._update({host: {} for host in lacking if lacking[host] != self._lacking.get(host)})
        self._lacking = lacking

    def deliver(self, retries: minions.Retries) -> None:
        """Has each minion give its agent a token that is new, once the policy covers all that it needs."""
        with self._store.granted() as granted:
            waiting = dict(granted.accessors.items() - granted.delivered.items())
        replies = grants.ask_for_needs(self._node, retries.take_due(waiting.keys() & self._keys))
        if not (ids := list(replies)):
            return
        self._update(grants.needs_of(self._node, ids, replies))
        minions.ask(self._node, ids, "list", "saltutil.refresh_pillar", wait=True)
        returns = minions.ask(self._node, ids, "list", "consul_mine.take_token")
        with self._store.granted() as granted:
            for minion, _ in waiting.items() & granted.accessors.items():
                if minion in returns and returns[minion].value == digest(self._store.read(minion) or ""):
                    granted.delivered[minion] = waiting[minion]
                    retries.reset(minion)

    def _update(self, hosts: grants.ByMinion) -> None:
        if hosts:
            _log(grants.run_grant(self._node, hosts, ["--update-only"]))


def _log(outcomes: grants.ByMinion) -> None:
    for minion, outcome in outcomes.items():
        if "refused" in outcome:
            log.error("The Consul policy of %r was refused: %r", minion, outcome["refused"])
        elif outcome["changes"]:
            log.info("The Consul token of %r: %s", minion, ", ".join(outcome["changes"]))
