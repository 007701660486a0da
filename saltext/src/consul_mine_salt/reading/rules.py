"""The options `include_down` and `live_only`: which questions are about the whole fleet. No I/O."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Node


@dataclass(frozen=True)
class Rule:
    """`fun` is a glob. `tgt` is a call's target as it is written, or None for any."""

    fun: str = "*"
    tgt: str | None = None

    @classmethod
    def parse(cls, option: str, rule: object) -> Rule:
        if isinstance(rule, Mapping) and rule and rule.keys() <= {"fun", "tgt"}:
            fun, tgt = rule.get("fun", "*"), rule.get("tgt", "")
            if isinstance(fun, (str, int)) and isinstance(tgt, (str, int, list)):
                return cls(str(fun), _as_written(tgt) if "tgt" in rule else None)
        raise MineError(f"{option} has {rule!r}; a rule has fun, tgt or both, as in {{fun: ca_cert}}")

    def covers(self, tgt: object, function: str) -> bool:
        return fnmatchcase(function, self.fun) and (self.tgt is None or self.tgt == _as_written(tgt))


@dataclass(frozen=True)
class Rules:
    include_down: list[Rule]
    live_only: list[Rule]

    @classmethod
    def of(cls, node: Node) -> Rules:
        return cls(_option(node, "consul_mine:include_down"), _option(node, "consul_mine:live_only"))

    def includes_down(self, tgt: object, function: str) -> bool:
        if any(rule.covers(tgt, function) for rule in self.live_only):
            return False
        return any(rule.covers(tgt, function) for rule in self.include_down)


def _option(node: Node, option: str) -> list[Rule]:
    value = node.option(option)
    if value is True:
        return [Rule()]
    if not value:
        return []
    return [Rule.parse(option, rule) for rule in (value if isinstance(value, list) else [value])]


def _as_written(tgt: object) -> str:
    return ",".join(map(str, tgt)) if isinstance(tgt, (list, tuple)) else str(tgt).strip()
