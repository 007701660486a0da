"""The arguments of `mine.get`, checked, and the shapes of its answer."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from consul_mine_salt import options
from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Node

ByFunction = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Scope:
    """Which hosts count and where, beyond the target. The default needs no flag."""

    include_down: bool = False
    strict: bool = False
    datacenters: tuple[str, ...] = ()
    # None leaves it to query.yaml.
    allow_partial: bool | None = None
    skip_empty: bool = False

    @classmethod
    def of(
        cls, node: Node, strict: object, datacenter: object, allow_partial: object, skip_empty: object
    ) -> Scope:
        """A call's arguments, over the options of the same names."""
        if datacenter is None:
            datacenter = node.option("consul_mine:datacenter")
        if allow_partial is None:
            allow_partial = node.option("consul_mine:allow_partial")
        return cls(
            skip_empty=options.boolean("skip_empty", skip_empty),
            strict=options.boolean("strict", strict),
            datacenters=tuple(options.names("datacenter", datacenter)),
            allow_partial=None if allow_partial is None else options.boolean("allow_partial", allow_partial),
        )

    def datacenter_flags(self) -> list[str]:
        flags = []
        if self.datacenters:
            flags.append(f"--datacenter={','.join(self.datacenters)}")
        if self.allow_partial is not None:
            flags.append(f"--allow-partial={str(self.allow_partial).lower()}")
        return flags

    def host_flags(self) -> list[str]:
        """The flags that `consul-mine hosts` takes too."""
        flags = self.datacenter_flags()
        if self.include_down:
            flags.append("--include-down")
        return flags

    def flags(self) -> list[str]:
        flags = self.host_flags()
        if self.strict:
            flags.append("--strict")
        if self.skip_empty:
            flags.append("--skip-empty")
        return flags


@dataclass(frozen=True)
class Question:
    tgt: str | list[str]
    tgt_type: str
    functions: list[str]
    # Salt answers {function: {id: value}} for a list, even of one, and for "a,b".
    nested: bool = True
    scope: Scope = Scope()

    @classmethod
    def parse(cls, tgt: object, fun: object, tgt_type: str | None) -> Question:
        functions = options.names("fun", fun)
        if not functions:
            raise MineError(f"fun is {fun!r}; give the name of a mine function, or a list of names")
        nested = isinstance(fun, (list, tuple)) or len(set(str(fun).split(","))) > 1
        return cls(*parse_target(tgt, tgt_type), functions, nested)

    def split(self, with_down: Collection[str]) -> list[Question]:
        """A question for the functions that include hosts that are down, and one for the others."""
        parts = []
        for include_down in (False, True):
            if functions := [name for name in self.functions if (name in with_down) == include_down]:
                scope = replace(self.scope, include_down=include_down)
                parts.append(replace(self, functions=functions, scope=scope))
        return parts

    @property
    def target_text(self) -> str:
        return self.tgt if isinstance(self.tgt, str) else "\n".join(self.tgt)

    @property
    def may_name_nodegroup(self) -> bool:
        return self.tgt_type == "nodegroup" or (self.tgt_type == "compound" and "N@" in self.tgt)

    def shape(self, answer: ByFunction) -> dict[str, Any]:
        """Salt's form of an answer, which leaves out a function that no host has."""
        if self.nested:
            return {function: hosts for function, hosts in answer.items() if hosts}
        return answer[self.functions[0]]

    def unshape(self, answer: dict[str, Any]) -> ByFunction:
        if self.nested:
            return {function: answer.get(function, {}) for function in self.functions}
        return {self.functions[0]: answer}


def parse_target(tgt: object, tgt_type: str | None) -> tuple[str | list[str], str]:
    kind = str(tgt_type or "glob").lower()
    # Salt's command line turns the id 101 into a number.
    if isinstance(tgt, (str, int)):
        return str(tgt), kind
    if isinstance(tgt, Iterable):
        words = [str(word) for word in tgt]
        if kind == "compound":
            return " ".join(words), kind
        if kind == "list":
            return words, kind
    raise MineError(f"{tgt!r} is not a target of the type {kind}")
