"""What is known of a fleet that is about to move. No I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from salt.utils.mine import MINE_ITEM_ACL_ID

from consul_mine_salt.publishing import privacy
from consul_mine_salt.publishing.entry import Entry


@dataclass(frozen=True)
class Options:
    """Those of a minion, or of the master, that decide what `mine.get` will give."""

    mode: str = "stock"
    agentless: str | None = None
    master_only: list[str] = field(default_factory=list)
    # Each rule, as {"fun", "tgt"}.
    include_down: list[dict[str, Any]] = field(default_factory=list)
    # Each name in mine_functions, and the function that it calls.
    functions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    """A minion's answer to `consul_mine.describe`. It has no options if it could not give them."""

    options: Options | None = None
    error: str | None = None


@dataclass(frozen=True)
class Published:
    """What Consul has of a host."""

    state: str = "up"
    remembers: bool = False
    withheld_grains: list[str] = field(default_factory=list)
    grains: Mapping[str, Any] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)
    # The names whose value only the master holds.
    markers: Set[str] = frozenset()

    def has(self, name: str) -> bool:
        return name in self.values or name in self.markers


@dataclass(frozen=True)
class Minion:
    """`mine` and `grains` are the master's. `reply` is None if it did not answer."""

    id: str
    mine: Mapping[str, Any] = field(default_factory=dict)
    grains: Mapping[str, Any] = field(default_factory=dict)
    reply: Reply | None = None
    published: Published | None = None

    @property
    def options(self) -> Options | None:
        return self.reply.options if self.reply else None

    @property
    def has_agent(self) -> bool:
        return self.published is not None and self.published.state in ("up", "drained", "unready")

    def function_of(self, name: str) -> str:
        return self.options.functions.get(name, name) if self.options else name

    def defines(self, name: str) -> bool:
        return self.options is not None and name in self.options.functions

    def only_in_salt(self) -> list[str]:
        return [name for name in self.mine if not (self.published and self.published.has(name))]


@dataclass(frozen=True)
class Fleet:
    minions: list[Minion]
    master: Options = field(default_factory=Options)
    # The minions that each `agentless` target matches.
    matches: Mapping[str, Set[str]] = field(default_factory=dict)
    # The master's ACL, or None if it has none.
    mine_get: object = None
    # Live hosts in Consul that have no Salt key.
    strangers: list[str] = field(default_factory=list)

    def with_agent(self) -> Iterator[tuple[Minion, Published]]:
        for minion in self.minions:
            if minion.published and minion.has_agent:
                yield minion, minion.published

    def readers(self) -> dict[str, Options]:
        """The master and the minions that will read from Consul, with their options."""
        minions = {
            minion.id: minion.options
            for minion in self.minions
            if minion.options and (minion.has_agent or minion.options.mode != "stock")
        }
        return {"the master": self.master, **minions}

    def agentless_for(self, reader: Options) -> Set[str]:
        return self.matches.get(reader.agentless or "", frozenset())

    def agentless(self) -> set[str]:
        """The minions that any `agentless` matches."""
        return {host for hosts in self.matches.values() for host in hosts}

    def stays_on_master(self, minion: Minion, name: str) -> bool:
        """Whether Consul is to get only a marker of this name in the minion's mine."""
        options = minion.options or Options()
        globs = [*self.master.master_only, *options.master_only]
        return (
            has_allow_tgt(minion.mine[name])
            or privacy.Privacy(globs, options.functions.keys()).why_kept(Entry(name, name)) is not None
        )


def has_allow_tgt(entry: object) -> bool:
    """`entry` is as the master's mine stores it."""
    return isinstance(entry, Mapping) and MINE_ITEM_ACL_ID in entry
