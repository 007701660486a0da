"""The runner `readers`: who asks the mine what."""

from __future__ import annotations

from collections import defaultdict
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from consul_mine_salt.errors import ProgramFailed
from consul_mine_salt.master import minions
from consul_mine_salt.moving import describe, survey
from consul_mine_salt.moving.fleet import MASTER, Asked, Reader
from consul_mine_salt.node import Node
from consul_mine_salt.reading.question import Question, Scope, parse_target


def list_readers(node: Node, host: str | None, fun: str) -> dict[str, Any]:
    """`unknown` names those whose calls are missing, or may be."""
    accepted = minions.accepted(node)
    replies = survey.ask(node, accepted, probe=False)
    readers = {name: reply.reader for name, reply in replies.items() if reply.reader}
    readers[MASTER] = describe.reader(node)
    answers = _Answers(node, host) if host is not None else None
    askers = defaultdict(list)
    for name, reader in readers.items():
        for asked in reader.calls:
            if fnmatchcase(asked.call.fun, fun) and (answers is None or answers.have_the_host(reader, asked)):
                askers[asked].append(name)
    calls = [
        {
            "tgt": asked.call.tgt,
            "tgt_type": asked.call.tgt_type,
            "fun": asked.call.fun,
            "include_down": asked.include_down,
            "decided_by": asked.decided_by,
            "readers": sorted(askers[asked]),
        }
        for asked in sorted(askers, key=lambda asked: (asked.call.fun, asked.call.tgt, repr(asked)))
    ]
    unknown = {name: "it did not answer" for name in accepted - replies.keys()}
    unknown.update({name: r.error or "it has no extension" for name, r in replies.items() if not r.reader})
    unknown.update({name: "its record is full" for name, reader in readers.items() if reader.overflowed})
    return {"calls": calls, "unknown": unknown} if unknown else {"calls": calls}


class _Answers:
    """Says which calls have one host in their answers."""

    def __init__(self, node: Node, host: str) -> None:
        self._node, self._host = node, host
        self._mine = minions.cached_mines(node, [host], "list").get(host, {})
        self._matches = cache(lambda tgt, tgt_type: host in survey.matching(node, tgt, tgt_type))
        self._in_consul = cache(self._ask_consul)

    def have_the_host(self, reader: Reader, asked: Asked) -> bool:
        if reader.mode == "consul" and not (reader.agentless and self._matches(reader.agentless, "compound")):
            return self._in_consul(asked)
        return asked.call.fun in self._mine and self._matches(asked.call.tgt, asked.call.tgt_type)

    def _ask_consul(self, asked: Asked) -> bool:
        call, host = asked.call, self._host
        question = Question(*parse_target(call.tgt, call.tgt_type), [call.fun], scope=Scope.of(self._node))
        try:
            report = survey.report(self._node, question.about([call.fun], include_down=asked.include_down))
        except ProgramFailed as error:
            # Salt's own mine takes a broken target, so one may have been noted. It has no answer now.
            if error.kind == "usage":
                return False
            raise
        if host in report.undecided and not self._matches(call.tgt, call.tgt_type):
            return False
        if host in report.unsettled.get(call.fun, ()):
            return call.fun in self._mine
        return host in report.hosts(call.fun)
