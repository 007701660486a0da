"""`min_hosts=` and `wait=`."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from consul_mine_salt import options
from consul_mine_salt.errors import MineError
from consul_mine_salt.reading.question import ByFunction

_ASK_AGAIN_AFTER = 1.0


@dataclass(frozen=True)
class MinHosts:
    """How many hosts must have each function, and until when to wait for them."""

    count: int = 0
    deadline: float = 0.0

    @classmethod
    def parse(cls, min_hosts: object, wait: object) -> MinHosts:
        if min_hosts is None:
            min_hosts = 0 if wait is None else 1
        if not re.fullmatch("[0-9]+", str(min_hosts)):
            raise MineError(f"min_hosts is {min_hosts!r}; give a whole number, 0 or more")
        return cls(
            int(str(min_hosts)), 0.0 if wait is None else time.monotonic() + options.seconds("wait", wait)
        )

    @property
    def time_left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    def flags(self) -> list[str]:
        """Has consul-mine do the waiting, with blocking queries."""
        milliseconds = int(self.time_left * 1000)
        return [f"--min-hosts={self.count}", *([f"--wait={milliseconds}ms"] if milliseconds else [])]

    def shortfall(self, answer: ByFunction) -> str | None:
        for function, hosts in answer.items():
            if len(hosts) < self.count:
                return f"{len(hosts)} matching host(s) have {function}, and min_hosts is {self.count}"
        return None

    def reach(self, read: Callable[[], ByFunction]) -> ByFunction:
        """Polls, for what consul-mine cannot wait on: the master's answers, and `exclude_minion`."""
        while shortfall := self.shortfall(answer := read()):
            if not self.time_left:
                raise MineError(shortfall)
            time.sleep(min(_ASK_AGAIN_AFTER, self.time_left))
        return answer


NO_MINIMUM = MinHosts()
