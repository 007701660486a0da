"""The events of one watch that the master has yet to get."""

from __future__ import annotations

import json
import logging
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import salt.utils.atomicfile

from consul_mine_salt.events import changes

log = logging.getLogger(__name__)

# Past this the oldest answer is dropped, and the event of the next one includes its changes.
_MOST_WAITING = 100


class Outbox:
    """`file` keeps the hosts of the last event, so that the first after a restart can say who left."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._waiting: deque[changes.Snapshot] = deque(maxlen=_MOST_WAITING)
        self._delivered: changes.Snapshot | None = None
        self.before_restart = self._load()

    def add(self, hosts: changes.Snapshot) -> None:
        # A watch that was started again repeats its answer.
        if hosts != (self._waiting[-1] if self._waiting else self._delivered):
            self._waiting.append(hosts)

    def deliver(self, fire: Callable[[dict[str, Any]], bool]) -> bool:
        """Fires the waiting events in order. False if one failed, which then goes on waiting."""
        while self._waiting:
            hosts = self._waiting[0]
            event = changes.between(self._delivered, hosts)
            if event["initial"]:
                event["left"] = sorted(set(self.before_restart) - hosts.keys())
            if not fire(event):
                return False
            self._delivered = self._waiting.popleft()
            self._save(event["hosts"])
        return True

    def _load(self) -> list[str]:
        try:
            return [str(host) for host in json.loads(self._file.read_bytes())]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, TypeError) as error:
            log.warning("Cannot read %s, so the first event names no host that left: %s", self._file, error)
            return []

    def _save(self, hosts: list[str]) -> None:
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with salt.utils.atomicfile.atomic_open(str(self._file), "w") as file:
                json.dump(hosts, file)
        except OSError as error:
            log.warning("Cannot write %s, so a restart may miss a host that leaves: %s", self._file, error)
