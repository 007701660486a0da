"""What is known of a fleet that is about to move. No I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from consul_mine_salt.master.presence import WITH_AN_AGENT
from consul_mine_salt.reading.calls import Call

MASTER = "the master"


@dataclass(frozen=True)
class Asked:
    """A recorded call, and what its reader would do about hosts that are down."""

    call: Call
    include_down: bool = False
    # "argument", "rule" or "certificates". None if nothing has decided.
    decided_by: str | None = None


@dataclass(frozen=True)
class Reader:
    """What a minion or the master asks the mine, and the options that decide what it gets."""

    mode: str = "stock"
    agentless: str | None = None
    public_grains: list[str] = field(default_factory=list)
    calls: list[Asked] = field(default_factory=list)
    overflowed: bool = False
    # Each rule as YAML, and whether it covers one of the calls.
    rules: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Reader:
        """The reverse of `asdict`. Raises KeyError or TypeError for any other shape."""
        calls = [Asked(**{**asked, "call": Call(**asked["call"])}) for asked in fields["calls"]]
        return cls(**{**fields, "calls": calls})


@dataclass(frozen=True)
class Reply:
    """A minion's answer to `consul_mine.describe`. One with no extension has neither reader nor error."""

    reader: Reader | None = None
    error: str | None = None
    # Each name in mine_functions, and the function that it calls.
    functions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Published:
    """What Consul has of a host."""

    state: str = "up"
    # Whether it has `remember: true`.
    remembers: bool = False
    withheld_grains: list[str] = field(default_factory=list)
    # Those of the withheld grains that are no secrets.
    private_grains: list[str] = field(default_factory=list)
    grains: Mapping[str, Any] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)
    # The names for which mine.get asks the master.
    with_master: Set[str] = frozenset()

    @property
    def has_agent(self) -> bool:
        return self.state in WITH_AN_AGENT


@dataclass(frozen=True)
class Minion:
    """`mine` and `grains` are the master's. `reply` is None if it did not answer."""

    id: str
    mine: Mapping[str, Any] = field(default_factory=dict)
    grains: Mapping[str, Any] = field(default_factory=dict)
    reply: Reply | None = None
    published: Published | None = None
    # False for one outside the target, which is here because those in it read its values.
    switching: bool = True

    @property
    def reader(self) -> Reader | None:
        return self.reply.reader if self.reply else None

    @property
    def has_agent(self) -> bool:
        return self.published is not None and self.published.has_agent


@dataclass(frozen=True)
class Fleet:
    minions: list[Minion]
    # None when only a part of the fleet switches.
    master: Reader | None = field(default_factory=Reader)
    # What the master's set-up lacks, each with its fix.
    master_problems: list[str] = field(default_factory=list)
    # The minions that each call's target matches.
    targeted: Mapping[Call, Set[str]] = field(default_factory=dict)
    # The minions that each `agentless` target matches.
    matches: Mapping[str, Set[str]] = field(default_factory=dict)
    nodegroups: Mapping[str, Any] = field(default_factory=dict)
    # Hosts with a running agent and no Salt key.
    strangers: list[str] = field(default_factory=list)

    def with_agent(self) -> Iterator[tuple[Minion, Published]]:
        for minion in self.minions:
            if minion.published and minion.has_agent:
                yield minion, minion.published

    def readers(self) -> dict[str, Reader]:
        """Those that will read from Consul. An agentless minion goes on reading Salt's mine."""
        agentless = self.agentless()
        minions = {m.id: m.reader for m in self.minions if m.reader and m.switching and m.id not in agentless}
        return {MASTER: self.master, **minions} if self.master else minions

    def agentless_for(self, reader: Reader) -> Set[str]:
        return self.matches.get(reader.agentless or "", frozenset())

    def agentless(self) -> set[str]:
        """The minions that any `agentless` matches."""
        return {host for hosts in self.matches.values() for host in hosts}
