"""Answers `mine.get`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from consul_mine_salt import options
from consul_mine_salt.errors import MineError, ProgramFailed
from consul_mine_salt.node import Node
from consul_mine_salt.reading import absence, query
from consul_mine_salt.reading.answer import Answer, explain_if_short, fetch
from consul_mine_salt.reading.calls import Call, Record
from consul_mine_salt.reading.min_hosts import MinHosts
from consul_mine_salt.reading.question import ByFunction, Question, Scope
from consul_mine_salt.reading.rules import Rules


def get(
    node: Node,
    tgt: object,
    fun: object,
    tgt_type: str | None,
    *,
    exclude_minion: bool = False,
    min_hosts: object = None,
    wait: object = None,
    include_down: object = None,
    **scope: object,
) -> dict[str, Any]:
    """`consul_mine.get`, with its arguments as the caller wrote them. `scope` has those of `Scope.of`."""
    question = replace(Question.parse(tgt, fun, tgt_type), scope=Scope.of(node, **scope))
    calls, rules, record = _calls(question, tgt, tgt_type, include_down), Rules.of(node), Record(node)
    decisions = {function: rules.decide(call) for function, call in calls.items()}
    with_down = {function: decision.include_down for function, decision in decisions.items()}
    from_rules = {function: decision.min_hosts for function, decision in decisions.items()}
    minimum = replace(MinHosts.parse(min_hosts, wait), from_rules=from_rules)
    answers: dict[str, Answer] = {}

    def read() -> ByFunction:
        expected = {function for function, call in calls.items() if record.is_for_certificates(call)}
        found, certificates = _fetch(node, question, with_down, expected, exclude_minion)
        answers.update(found)
        record.note({call: certificates[function] for function, call in calls.items()})
        values = {function: absence.counted(answers[function], with_down[function]) for function in calls}
        for function in calls:
            if minimum.of(function) != 0:
                absence.refuse_if_emptied(function, answers[function], values[function])
        return values

    def block(seconds: float) -> None:
        waited_for = question.about(calls, include_down=all(with_down.values()))
        with suppress(ProgramFailed):
            query.report(node, waited_for, min(minimum.of(function) or 0 for function in calls), seconds)

    values = minimum.reach(read, block)
    for function, answer in answers.items():
        explain_if_short(node, question, function, answer)
    return question.shape(values)


def from_stock(
    node: Node,
    ask: Callable[[], Any],
    tgt: object,
    fun: object,
    tgt_type: str,
    min_hosts: object,
    wait: object,
    include_down: object,
) -> Any:
    """Salt's own answer. It notes the call, and honours `min_hosts`, so that a state can go back."""
    minimum = MinHosts.parse(min_hosts, wait)
    try:
        question = Question.parse(tgt, fun, tgt_type)
        calls = _calls(question, tgt, tgt_type, include_down)
    except MineError:
        if minimum.given or minimum.deadline:
            raise
        # What Salt makes of such a call is Salt's business.
        return ask()
    salts: Any = None

    def read() -> ByFunction:
        nonlocal salts
        salts = ask()
        values = question.unshape(salts if isinstance(salts, dict) else {})
        Record(node).note({call: absence.has_certificates(values[f]) for f, call in calls.items()})
        return values

    minimum.reach(read)
    return salts


def _calls(question: Question, tgt: object, tgt_type: str | None, include_down: object) -> dict[str, Call]:
    argument = None if include_down is None else options.boolean("include_down", include_down)
    return {function: Call.of(tgt, tgt_type, function, argument) for function in question.functions}


def _fetch(
    node: Node,
    question: Question,
    with_down: Mapping[str, bool | None],
    for_certificates: set[str],
    exclude_minion: bool,
) -> tuple[dict[str, Answer], dict[str, bool | None]]:
    """Each function's answer, and whether that has certificates, as those `for_certificates` last had.

    Hosts that are down cost more to read, so they are read only where they can matter: where the call
    includes them, where the live hosts give nothing, and for certificates.
    """

    def read(functions: list[str], **scope: bool) -> dict[str, Answer]:
        return fetch(node, question.about(functions, **scope), exclude_minion) if functions else {}

    # Certificates take one read too. `strict` is about the live hosts, so it needs a read of those alone.
    expected = [f for f in for_certificates if with_down[f] is None and not question.scope.strict]
    answers = read([*(f for f in with_down if with_down[f]), *expected], include_down=True)
    for function in expected:
        # Only a read of the live hosts waits out a refill, so only such a read may leave a host out.
        if len(absence.counted(answers[function], None)) < len(answers[function].values):
            del answers[function]

    live = read([function for function in with_down if function not in answers])
    certificates = {f: absence.has_certificates(answer.values) for f, answer in {**answers, **live}.items()}
    incomplete = [
        f
        for f, answer in live.items()
        if not answer.values
        or (with_down[f] is None and (f in for_certificates or certificates[f] is not False))
    ]
    answers.update(live)
    for function, whole in read(incomplete, include_down=True, strict=False).items():
        answers[function] = absence.with_absent_hosts(live[function], whole)
        certificates[function] = absence.has_certificates(answers[function].values)
    return answers, certificates
