"""Puts a question to the query program."""

from __future__ import annotations

import json
import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from consul_mine_salt.node import Node
from consul_mine_salt.programs import QUERY, run
from consul_mine_salt.reading.min_hosts import MinHosts
from consul_mine_salt.reading.question import Question

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    """Consul's answer, by function. `restricted` names the hosts whose value only the master has."""

    values: dict[str, dict[str, Any]]
    restricted: dict[str, list[str]]

    @classmethod
    def parse(cls, text: str) -> Report:
        report = json.loads(text)
        for warning in report["warnings"]:
            log.warning("%s: %s", QUERY, warning)
        return cls(report["values"], report["restricted"])


def report(
    node: Node, question: Question, minimum: MinHosts, nodegroups: Mapping[str, Any] | None = None
) -> Report:
    with question_arguments(question, nodegroups) as arguments:
        words = [*minimum.flags(), *arguments]
        return Report.parse(run(node, QUERY, "get", words, question.target_text, wait=minimum.time_left))


def live_hosts(node: Node) -> set[str]:
    return set(json.loads(run(node, QUERY, "hosts", ["--min-hosts=0"])))


@contextmanager
def question_arguments(question: Question, nodegroups: Mapping[str, Any] | None) -> Iterator[list[str]]:
    """The last words of `get` or `watch`."""
    with target_arguments(question, nodegroups) as target:
        yield ["--out=report", *question.scope.flags(), *target, ",".join(question.functions)]


@contextmanager
def target_arguments(question: Question, nodegroups: Mapping[str, Any] | None) -> Iterator[list[str]]:
    """The target itself goes on stdin, which takes more than a command line does."""
    words = [f"--tgt-type={question.tgt_type}", "--", "-"]
    if not nodegroups:
        yield words
        return
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".json") as file:
        json.dump({"nodegroups": dict(nodegroups)}, file, ensure_ascii=False)
        file.flush()
        yield [f"--nodegroups={file.name}", *words]
