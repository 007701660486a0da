"""Puts a question to the query program."""

from __future__ import annotations

import json
import logging
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from consul_mine_salt import stock
from consul_mine_salt.node import Node
from consul_mine_salt.programs import QUERY, run
from consul_mine_salt.reading.question import Question, Scope

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    """Consul's answer. The mappings are by function."""

    values: dict[str, dict[str, Any]]
    # The hosts whose exact value only the master has.
    restricted: dict[str, list[str]]
    # The hosts of which only the master can say whether they have the function.
    unsettled: dict[str, list[str]] = field(default_factory=dict)
    # The state of each host that is here only because hosts that are down were asked for.
    away: dict[str, dict[str, str]] = field(default_factory=dict)
    # The hosts that are here as if they matched, since only the master can tell.
    undecided: list[str] = field(default_factory=list)
    no_hosts: bool = False
    # Those that were not read, when nothing said which to read.
    other_datacenters: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, text: str) -> Report:
        report = json.loads(text)
        for warning in report["warnings"]:
            log.warning("%s: %s", QUERY, warning)
        return cls(**{name: report[name] for name in cls.__dataclass_fields__ if name in report})

    def hosts(self, function: str) -> set[str]:
        """Those that have the function, or may have it."""
        return {*self.values[function], *self.restricted[function], *self.unsettled.get(function, ())}


def report(node: Node, question: Question, min_hosts: int = 0, wait: float = 0) -> Report:
    """With `wait`, the program waits that many seconds for `min_hosts`, by blocking queries."""
    flags = ["--for-salt", f"--min-hosts={min_hosts}", *([f"--wait={int(wait * 1000)}ms"] if wait else [])]
    with question_arguments(question, stock.nodegroups(node, question)) as arguments:
        return Report.parse(run(node, QUERY, "get", [*flags, *arguments], question.target_text, wait=wait))


def live_hosts(node: Node) -> set[str]:
    return set(json.loads(run(node, QUERY, "hosts", ["--min-hosts=0"])))


def presence(node: Node, ids: Iterable[str], scope: Scope) -> dict[str, dict[str, Any]]:
    """Of those hosts that Consul knows, whether or not they are up."""
    words = ["--out=report", "--min-hosts=0", *scope.datacenter_flags(), "--tgt-type=list", "--", "-"]
    return dict(json.loads(run(node, QUERY, "presence", words, "\n".join(ids), quiet=True)))


def route_addresses(node: Node, ids: Iterable[str]) -> dict[str, str]:
    """Of those hosts that have a default route."""
    hosts = presence(node, ids, Scope.of(node))
    return {host: facts["address"] for host, facts in hosts.items() if facts["address"]}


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
