"""Keeps one `consul-mine keeper` running."""

from __future__ import annotations

import logging
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

from consul_mine_salt import programs

log = logging.getLogger(__name__)

# A keeper outlasts an outage, so one that exits has bad flags or a bad token, or was killed.
_SECONDS_BETWEEN_STARTS = 30


class Keeper:
    """`on_output` is called with each line of its standard output, in a thread of its own."""

    def __init__(self, flags: Sequence[str], on_output: Callable[[str], None]) -> None:
        self._flags, self._on_output = flags, on_output
        self._env: Mapping[str, str] = {}
        self._process: subprocess.Popen[str] | None = None
        self._next_start = time.monotonic()

    def keep_running(self, env: Mapping[str, str]) -> None:
        """Starts it again at once when `env` changes."""
        if env != self._env:
            self.stop()
            self._env, self._next_start = env, time.monotonic()
        if self._process is not None and self._process.poll() is not None:
            log.error("The keeper ended with status %s, and will be started again", self._process.returncode)
            self._process = None
        if self._process is not None or time.monotonic() < self._next_start:
            return
        self._next_start = time.monotonic() + _SECONDS_BETWEEN_STARTS
        command = [programs.locate(programs.QUERY), "keeper", *self._flags]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, encoding="utf-8"
        )
        for lines, take in ((self._process.stdout, self._on_output), (self._process.stderr, _log)):
            threading.Thread(target=_relay, args=(lines, take), daemon=True).start()

    def stop(self) -> None:
        if self._process is not None:
            self._process.terminate()
            self._process = None


def _relay(lines: Iterable[str], take: Callable[[str], None]) -> None:
    for line in lines:
        take(line)


def _log(line: str) -> None:
    is_trouble = line.startswith((f"{programs.QUERY}: warning", f"{programs.QUERY}: error", "error"))
    log.log(logging.WARNING if is_trouble else logging.INFO, "The keeper: %s", line.rstrip())
