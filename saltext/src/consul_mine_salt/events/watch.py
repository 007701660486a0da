"""Keeps one `consul-mine watch` running."""

from __future__ import annotations

import hashlib
import logging
import os
import queue
import subprocess
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from consul_mine_salt import programs, stock
from consul_mine_salt.errors import MineError
from consul_mine_salt.events import changes
from consul_mine_salt.node import Node
from consul_mine_salt.publishing import token
from consul_mine_salt.reading import query
from consul_mine_salt.reading.question import Question, Scope

log = logging.getLogger(__name__)

_FLAGS = {"min_hosts": "--min-hosts", "settle": "--settle", "grace": "--grace"}
_SCOPE = ("include_down", "strict", "datacenter", "allow_partial", "skip_empty")
_KEYS = ("tgt", "fun", "tgt_type", *_FLAGS, *_SCOPE)
_FIRST_RETRY, _LAST_RETRY = 1, 60


class Watch:
    """Salt's functions work only in the engine's main thread, so all use of them is in `__init__`."""

    def __init__(self, node: Node, name: str, settings: object) -> None:
        if not isinstance(settings, Mapping) or not {"tgt", "fun"} <= settings.keys():
            raise MineError(f"the watch {name} needs tgt and fun")
        if unknown := sorted(map(str, settings.keys() - _KEYS)):
            raise MineError(f"the watch {name} has the unknown key {unknown[0]}; use {', '.join(_KEYS)}")
        self.name = name
        scope = Scope.of(node, **{key: settings.get(key) for key in _SCOPE})
        question = Question.parse(settings["tgt"], settings["fun"], settings.get("tgt_type"))
        self._question = replace(question, scope=scope)
        self._flags = [f"{flag}={settings[key]}" for key, flag in _FLAGS.items() if key in settings]
        self._nodegroups = stock.nodegroups(node, self._question)
        self._env = programs.environment(node, _rotating_token(node))
        self._stopped = threading.Event()
        self._process: subprocess.Popen[str] | None = None

    @property
    def fingerprint(self) -> str:
        """Differs if the watch is renamed, or edited to ask something else."""
        return hashlib.sha256(repr((self.name, self._question)).encode()).hexdigest()

    def start(self, answers: queue.Queue[tuple[str, changes.Snapshot]]) -> None:
        threading.Thread(target=self._keep_running, args=(answers,), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        if self._process is not None:
            self._process.terminate()

    def _keep_running(self, answers: queue.Queue[tuple[str, changes.Snapshot]]) -> None:
        delay = _FIRST_RETRY
        while True:
            try:
                for line in self._lines():
                    answers.put((self.name, changes.snapshot(query.Report.parse(line))))
                    delay = _FIRST_RETRY
            except (MineError, OSError, ValueError) as error:
                if not self._stopped.is_set():
                    log.error("The watch %s stopped, and starts again in %s s: %s", self.name, delay, error)
            if self._stopped.wait(delay):
                return
            delay = min(2 * delay, _LAST_RETRY)

    def _lines(self) -> Iterable[str]:
        with query.question_arguments(self._question, self._nodegroups) as arguments:
            command = [programs.locate(programs.QUERY), "watch", *self._flags, *arguments]
            pipe = subprocess.PIPE
            with subprocess.Popen(
                command, env=self._env, stdin=pipe, stdout=pipe, stderr=pipe, encoding="utf-8"
            ) as process:
                self._process = process
                assert process.stdin and process.stdout and process.stderr
                notices = threading.Thread(target=self._log, args=(process.stderr,), daemon=True)
                notices.start()
                try:
                    # With a bad flag it exits unread, and says why on stderr.
                    with suppress(BrokenPipeError), process.stdin:
                        process.stdin.write(self._question.target_text)
                    yield from process.stdout
                finally:
                    process.terminate()
                    notices.join()
        if not self._stopped.is_set():
            programs.refuse_older(programs.QUERY)
        raise MineError(f"{programs.QUERY} ended with status {process.returncode}")

    def _log(self, notices: Iterable[str]) -> None:
        for notice in notices:
            log.warning("The watch %s: %s", self.name, notice.rstrip())


def _rotating_token(node: Node) -> dict[str, str]:
    """A watch outlives the token that it starts with, and the program follows a token's file."""
    if not node.is_master and node.option("consul_mine:token"):
        for file in (token.FORMULAS_FILE, token.agents_file(node)):
            if os.access(file, os.R_OK):
                return {"CONSUL_HTTP_TOKEN_FILE": str(file)}
    return {}
