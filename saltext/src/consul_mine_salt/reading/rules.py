"""The options `include_down` and `live_only`, which say whether a call counts hosts that are down."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Node
from consul_mine_salt.reading import master_rules, min_hosts
from consul_mine_salt.reading.calls import Call

# How a compound target writes a term of each type.
_PREFIXES = {
    "glob": "",
    "pcre": "E@",
    "list": "L@",
    "grain": "G@",
    "grain_pcre": "P@",
    "pillar": "I@",
    "pillar_pcre": "J@",
    "ipcidr": "S@",
    "nodegroup": "N@",
    "range": "R@",
}


@dataclass(frozen=True)
class Rule:
    """`fun` is a glob. `tgt` is a call's target, or None for any."""

    fun: str = "*"
    tgt: str | None = None
    min_hosts: int | None = None

    @classmethod
    def parse(cls, place: str, rule: object) -> Rule:
        """`place` names it in an error, where Salt 3008 masks the values that come from pillar."""
        if isinstance(rule, Mapping) and set() < rule.keys() - {"min_hosts"} <= {"fun", "tgt"}:
            fun, tgt = rule.get("fun", "*"), rule.get("tgt", "")
            if isinstance(fun, (str, int)) and isinstance(tgt, (str, int, list)):
                text = _as_text(tgt) if "tgt" in rule else None
                return cls(str(fun), text, min_hosts.count(f"min_hosts in {place}", rule.get("min_hosts")))
        raise MineError(
            f"{place} is {rule!r}; a rule has fun, tgt or both, as in {{fun: ca_cert}}, "
            "and may have min_hosts"
        )

    def covers(self, call: Call) -> bool:
        if not fnmatchcase(call.fun, self.fun):
            return False
        return self.tgt is None or _same_target(self.tgt, call)

    def __str__(self) -> str:
        """As YAML."""
        tgt = "" if self.tgt is None else f"tgt: {quoted(self.tgt)}, "
        return f"{{{tgt}fun: {quoted(self.fun)}}}"


@dataclass(frozen=True)
class Decision:
    """Whether a call counts hosts that are down, and what says so. None leaves it to each value."""

    include_down: bool | None = None
    by: str | None = None
    min_hosts: int | None = None


@dataclass(frozen=True)
class Rules:
    include_down: list[Rule]
    live_only: list[Rule]

    @classmethod
    def of(cls, node: Node) -> Rules:
        return cls(_option(node, "include_down"), _option(node, "live_only"))

    def decide(self, call: Call) -> Decision:
        """An argument beats the rules, and `live_only` beats `include_down`."""
        live_only = [rule for rule in self.live_only if rule.covers(call)]
        covering = live_only or [rule for rule in self.include_down if rule.covers(call)]
        least = max((rule.min_hosts for rule in covering if rule.min_hosts is not None), default=None)
        if call.include_down is not None:
            return Decision(call.include_down, "argument", least)
        return Decision(not live_only, "rule", least) if covering else Decision()

    def contradict(self, call: Call) -> bool:
        """Whether one rule for the call is in both lists, as when all that `check` prints is pasted."""
        in_both = set(map(str, self.include_down)) & set(map(str, self.live_only))
        return any(rule.covers(call) and str(rule) in in_both for rule in self.live_only)


def quoted(text: str) -> str:
    """Text for YAML, which a minion chose: it can neither drive a terminal nor open a tag of Jinja."""
    if text.isprintable() and "{" not in text:
        return "'" + text.replace("'", "''") + "'"
    return json.dumps(text).replace("{", "\\u007b")


def _option(node: Node, name: str) -> list[Rule]:
    option, value = f"consul_mine:{name}", master_rules.option(node, name)
    if value is True:
        return [Rule()]
    if not value:
        return []
    rules = value if isinstance(value, list) else [value]
    return [Rule.parse(f"rule {number} of {option}", rule) for number, rule in enumerate(rules, 1)]


def _as_text(tgt: object) -> str:
    if not isinstance(tgt, list):
        return str(tgt)
    words = [str(word) for word in tgt]
    return (" " if {"and", "or", "not"} & set(words) else ",").join(words)


def _same_target(of_rule: str, call: Call) -> bool:
    """A rule has no type, so `role:ca` and `G@role:ca` each cover both ways to ask for that grain."""
    prefix, term = _split(of_rule)
    if call.tgt_type == "compound":
        call_prefix, call_term = _split(call.tgt)
    else:
        call_prefix, call_term = _PREFIXES.get(call.tgt_type, ""), call.tgt.strip()
    if call_prefix in ("", "L@"):
        return prefix in ("", "L@") and set(term.split(",")) == set(call_term.split(","))
    return prefix in ("", call_prefix) and term.split() == call_term.split()


def _split(target: str) -> tuple[str, str]:
    """A compound of one term, as its prefix and the rest. Any other has no prefix."""
    words = target.split()
    if len(words) == 1 and words[0][:2] in _PREFIXES.values():
        return words[0][:2], words[0][2:]
    return "", " ".join(words)
