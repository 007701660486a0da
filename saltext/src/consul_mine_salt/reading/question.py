"""The arguments of `mine.get`, checked, and the shapes of its answer."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import salt.version

from consul_mine_salt import options
from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Node

ByFunction = dict[str, dict[str, Any]]

_COMMAS_PART_GLOBS = salt.version.__saltstack_version__.major >= 3008


@dataclass(frozen=True)
class Scope:
    """Which hosts count and where, beyond the target. The default needs no flag."""

    include_down: bool = False
    strict: bool = False
    datacenters: tuple[str, ...] = ()
    # None leaves it to query.yaml.
    allow_partial: bool | None = None
    skip_empty: bool = False
    # Seconds. It is left out of the repr, by which the engine knows a watch's saved hosts.
    stale: float | None = field(default=None, repr=False)

    @classmethod
    def of(
        cls,
        node: Node,
        strict: object = None,
        datacenter: object = None,
        allow_partial: object = None,
        skip_empty: object = None,
        stale: object = None,
        include_down: object = None,
    ) -> Scope:
        """A call's arguments, over the options of the same names."""
        if datacenter is None:
            datacenter = node.option("consul_mine:datacenter")
        if allow_partial is None:
            allow_partial = node.option("consul_mine:allow_partial")
        return cls(
            include_down=options.boolean("include_down", include_down),
            skip_empty=options.boolean("skip_empty", skip_empty),
            strict=options.boolean("strict", strict),
            datacenters=tuple(options.names("datacenter", datacenter)),
            allow_partial=None if allow_partial is None else options.boolean("allow_partial", allow_partial),
            stale=None if stale is None else options.seconds("stale", stale),
        )

    def datacenter_flags(self) -> list[str]:
        flags = []
        if self.datacenters:
            flags.append(f"--datacenter={','.join(self.datacenters)}")
        if self.allow_partial is not None:
            flags.append(f"--allow-partial={str(self.allow_partial).lower()}")
        if self.stale is not None:
            flags.append(f"--stale={round(self.stale * 1000)}ms")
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

    def about(self, functions: Iterable[str], **scope: Any) -> Question:
        """The same target, for these functions and with these changes of scope."""
        return replace(self, functions=list(functions), scope=replace(self.scope, **scope))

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
        if kind == "glob" and not _COMMAS_PART_GLOBS and "," in str(tgt):
            return _any_of_globs([str(tgt)])
        return str(tgt), kind
    if isinstance(tgt, Iterable):
        words = [str(word) for word in tgt]
        if kind == "compound":
            return " ".join(words), kind
        if kind == "list" or (kind == "glob" and not words):
            return words, "list"
        if kind == "glob":
            return _any_of_globs(words)
    raise MineError(f"{tgt!r} is not a target of the type {kind}")


def _any_of_globs(globs: list[str]) -> tuple[str | list[str], str]:
    """The program would part a glob at each comma, also within brackets."""
    if not any(char in glob for glob in globs for char in "*?[,"):
        return globs, "list"
    return "|".join(map(fnmatch.translate, globs)), "pcre"
