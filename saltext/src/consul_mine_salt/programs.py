"""Runs consul-mine and consul-mine-agent."""

from __future__ import annotations

import json
import logging
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from consul_mine_salt.errors import MineError, NeedsMaster
from consul_mine_salt.node import Node
from consul_mine_salt.question import Question

log = logging.getLogger(__name__)

QUERY = "consul-mine"
AGENT = "consul-mine-agent"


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
    node: Node, question: Question, flags: Sequence[str], nodegroups: Mapping[str, Any] | None = None
) -> Report:
    with question_arguments(question, nodegroups) as arguments:
        return Report.parse(_run(node, QUERY, "get", [*flags, *arguments], question.target_text))


def live_hosts(node: Node) -> set[str]:
    return set(json.loads(_run(node, QUERY, "hosts", ["--min-hosts=0"])))


def tell_agent(node: Node, subcommand: str, *arguments: str, document: object = None) -> None:
    """Returns once Consul has the change."""
    _run(node, AGENT, subcommand, arguments, "" if document is None else json.dumps(document))


@contextmanager
def question_arguments(question: Question, nodegroups: Mapping[str, Any] | None) -> Iterator[list[str]]:
    """The last words of `get` or `watch`. The target goes on stdin, which has no limit on length."""
    words = ["--out=report", f"--tgt-type={question.tgt_type}", "--", "-", ",".join(question.functions)]
    if not nodegroups:
        yield words
        return
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".json") as file:
        json.dump({"nodegroups": dict(nodegroups)}, file, ensure_ascii=False)
        file.flush()
        yield [f"--nodegroups={file.name}", *words]


def locate(program: str) -> str:
    path = shutil.which(program)
    if path is None:
        raise MineError(f"{program} is not on Salt's PATH; install the consul-mine package")
    return path


def environment(node: Node) -> dict[str, str]:
    """Salt's options, laid over its environment. Any user could read them on a command line."""
    options = {
        "CONSUL_HTTP_ADDR": node.option("consul.url") or node.option("consul:url"),
        "CONSUL_HTTP_TOKEN": node.option("consul.token") or node.option("consul:token"),
        "CONSUL_MINE_PREFIX": node.option("consul_mine:prefix") or node.option("consul_mine:agent:prefix"),
        "CONSUL_MINE_STATE_DIR": node.option("consul_mine:state_dir"),
    }
    env = dict(os.environ)
    if options["CONSUL_HTTP_TOKEN"]:
        env.pop("CONSUL_HTTP_TOKEN_FILE", None)
    env.update((name, str(value)) for name, value in options.items() if value)
    return env


def _run(node: Node, program: str, subcommand: str, arguments: Sequence[str], stdin: str = "") -> str:
    timeout = node.option("consul_mine:timeout")
    flags = [] if timeout is None else [f"--timeout={timeout}"]
    try:
        done = subprocess.run(
            [locate(program), subcommand, *flags, *arguments],
            input=stdin,
            env=environment(node),
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
    except (OSError, ValueError) as error:
        raise MineError(f"could not run {program}: {error}") from None
    if done.returncode != 0:
        kind = NeedsMaster if "needs the Salt master" in done.stderr else MineError
        raise kind(done.stderr.strip() or f"{program} ended with status {done.returncode}")
    for line in done.stderr.splitlines():
        log.warning("%s", line)
    return done.stdout
