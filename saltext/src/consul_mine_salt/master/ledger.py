"""What a master remembers of its minions' keys, and which evictions follow from that. No I/O."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass, field


@dataclass
class Ledger:
    accepted: set[str] = field(default_factory=set)
    # Accepted keys that the last look did not find.
    missing: set[str] = field(default_factory=set)
    # The hosts whose marks this master keeps in Consul.
    evicted: set[str] = field(default_factory=set)
    # Work that Consul has yet to confirm.
    to_evict: set[str] = field(default_factory=set)
    to_lift: set[str] = field(default_factory=set)
    to_revoke: set[str] = field(default_factory=set)
    # Keys that went with most of the fleet, until Consul has said which of their hosts were evicted before.
    vanished: set[str] = field(default_factory=set)
    # Those hosts. A key folder that comes back is no reason to lift their marks.
    stay_evicted: set[str] = field(default_factory=set)

    @classmethod
    def load(cls, **fields: list[str]) -> Ledger:
        return cls(**{name: set(ids) for name, ids in fields.items()})

    @property
    def needs_marks(self) -> bool:
        return bool(self.evicted or self.to_lift or self.vanished)

    def observe(self, keys: Set[str]) -> set[str]:
        """Take in the keys that are accepted now. Returns the deleted ones that it refuses to evict.

        A key counts as deleted at the second look that misses it. By then `salt-key -D` has shown its
        whole extent, and a key that was only being replaced is back.
        """
        self.readmit(keys - self.accepted - self.vanished - self.stay_evicted)
        self.vanished -= keys
        self.stay_evicted -= keys
        missing = self.accepted - keys
        deleted = missing & self.missing
        refused = set()
        if deleted and len(missing) > max(1, len(self.accepted) / 2):
            refused, deleted = missing, set()
        self.accepted = (self.accepted | keys) - deleted - refused
        self.missing = missing - deleted - refused
        self.vanished |= refused
        self.evicted |= deleted
        self.to_evict |= deleted
        self.to_revoke |= deleted
        self.to_lift -= deleted
        return refused

    def readmit(self, ids: Set[str]) -> None:
        self.evicted -= ids
        self.to_evict -= ids
        self.to_revoke -= ids
        self.to_lift |= ids

    def compare(self, marks: Set[str]) -> None:
        """Take in the marks that Consul has, which a wipe or a restore may have lost."""
        self.to_evict |= self.evicted - marks
        self.to_lift &= marks
        self.stay_evicted = (self.stay_evicted | self.vanished) & marks
        self.vanished = set()
