"""Whether every accepted minion of a target is up and has published a function."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from consul_mine_salt import options, programs
from consul_mine_salt.errors import MineError, NeedsMaster, ProgramFailed
from consul_mine_salt.master import minions, presence
from consul_mine_salt.node import Node
from consul_mine_salt.reading.question import Question, Scope

_ASK_AGAIN_AFTER = 1.0


def require(node: Node, tgt: object, fun: object, tgt_type: str, wait: object) -> list[str]:
    """Returns the minions. Fails, and names each that falls short, once `wait` has passed."""
    question = Question.parse(tgt, fun, tgt_type)
    deadline = time.monotonic() + (0 if wait is None else options.seconds("wait", wait))
    while True:
        is_last = time.monotonic() >= deadline
        try:
            ids = _required(node, question)
            lacking = shortfalls(ids, question.functions, *_published(node, ids, question.functions))
        except ProgramFailed as failure:
            if is_last or failure.kind != "unavailable":
                raise
        else:
            if ids and not lacking:
                return ids
            if is_last:
                raise MineError(_message(question, ids, lacking))
        time.sleep(min(_ASK_AGAIN_AFTER, max(0.0, deadline - time.monotonic())))


def shortfalls(
    ids: Iterable[str],
    functions: Sequence[str],
    hosts: Mapping[str, Mapping[str, Any]],
    holders: Mapping[str, set[str]],
) -> dict[str, str]:
    """Why each minion falls short. `hosts` is their presence, and `holders` those that have each function."""
    reasons = {}
    for minion in ids:
        if minion not in hosts:
            reasons[minion] = "not in the mine: it is down, or has no agent"
        elif hosts[minion]["state"] != "up":
            reasons[minion] = hosts[minion]["state"]
        elif lacks := [function for function in functions if minion not in holders[function]]:
            failing = hosts[minion]["failing"]
            reasons[minion] = "lacks " + ", ".join(f"{f} (failing)" if f in failing else f for f in lacks)
    return reasons


def _required(node: Node, question: Question) -> list[str]:
    """A minion whose grains the master lacks counts, unless its grains in Consul rule it out."""
    greedy, exact = (set(minions.matching(node, question.tgt, question.tgt_type, g)) for g in (True, False))
    required = greedy | exact
    if unsure := greedy ^ exact:
        with suppress(NeedsMaster):
            matched = presence.report(node, question.tgt, question.tgt_type)
            known = presence.report(node, sorted(unsure), "list")
            required -= {id_ for id_ in known.keys() - matched.keys() if known[id_]["state"] != "evicted"}
    return sorted(required)


def _published(
    node: Node, ids: list[str], functions: Sequence[str]
) -> tuple[dict[str, dict[str, Any]], dict[str, set[str]]]:
    if not ids:
        return {}, {}
    flags = ["--out=report", "--min-hosts=0", *Scope.of(node).flags(), "--tgt-type=list"]
    words = [*flags, "--", "-", ",".join(functions)]
    answer = json.loads(programs.run(node, programs.QUERY, "get", words, "\n".join(ids), quiet=True))
    holders = {f: {*answer["values"].get(f, ()), *answer["restricted"].get(f, ())} for f in functions}
    return presence.report(node, ids, "list"), holders


def _message(question: Question, ids: Sequence[str], lacking: Mapping[str, str]) -> str:
    if not ids:
        return f"no accepted minion matches {question.tgt!r}"
    heading = f"{len(lacking)} of {len(ids)} minions are not up with {', '.join(question.functions)}"
    return "\n".join([heading, *(f"{minion}: {reason}" for minion, reason in lacking.items())])
