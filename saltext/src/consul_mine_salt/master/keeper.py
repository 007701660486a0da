"""Keeps one `consul-mine keeper` running."""

from __future__ import annotations

import logging
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping, Sequence

from consul_mine_salt import programs

log = logging.getLogger(__name__)

# A keeper outlasts an outage, so one that exits has bad flags or a bad token, or was killed.
_SECONDS_BETWEEN_STARTS = 30


class Keeper:
    def __init__(self, flags: Sequence[str], env: Mapping[str, str]) -> None:
        self._flags, self._env = flags, env
        self._process: subprocess.Popen[str] | None = None
        self._next_start = time.monotonic()

    def keep_running(self) -> None:
        if self._process is not None and self._process.poll() is not None:
            log.error("The keeper ended with status %s, and will be started again", self._process.returncode)
            self._process = None
        if self._process is not None or time.monotonic() < self._next_start:
            return
        self._next_start = time.monotonic() + _SECONDS_BETWEEN_STARTS
        command = [programs.locate(programs.QUERY), "keeper", *self._flags]
        self._process = subprocess.Popen(
            command, env=self._env, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, encoding="utf-8"
        )
        threading.Thread(target=_relay, args=(self._process.stderr,), daemon=True).start()

    def stop(self) -> None:
        if self._process is not None:
            self._process.terminate()


def _relay(lines: Iterable[str]) -> None:
    for line in lines:
        is_trouble = line.startswith((f"{programs.QUERY}: warning", f"{programs.QUERY}: error", "error"))
        log.log(logging.WARNING if is_trouble else logging.INFO, "The keeper: %s", line.rstrip())
