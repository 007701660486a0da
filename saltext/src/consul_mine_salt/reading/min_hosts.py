"""`min_hosts=` and `wait=`."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from consul_mine_salt import options
from consul_mine_salt.errors import MineError, ProgramFailed
from consul_mine_salt.reading.question import ByFunction

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0
_PASSING_FAILURES = ("unavailable", "failing")


class TooFew(MineError):
    """The answer lacks hosts, which may yet come."""


def count(name: str, value: object) -> int | None:
    """None if it is not set."""
    if value is None:
        return None
    if not re.fullmatch("[0-9]+", str(value)):
        raise MineError(f"{name} is {value!r}; give a whole number, 0 or more")
    return int(str(value))


@dataclass(frozen=True)
class MinHosts:
    """How many hosts must have each function, and until when to wait for them."""

    given: int | None = None
    deadline: float = 0.0
    # By function. The argument beats these.
    from_rules: Mapping[str, int | None] = field(default_factory=dict)

    @classmethod
    def parse(cls, min_hosts: object, wait: object) -> MinHosts:
        deadline = 0.0 if wait is None else time.monotonic() + options.seconds("wait", wait)
        return cls(count("min_hosts", min_hosts), deadline)

    def of(self, function: str) -> int | None:
        """None if nobody has said."""
        if self.given is not None:
            return self.given
        from_rule = self.from_rules.get(function)
        return (from_rule or 1) if self.deadline else from_rule

    def shortfall(self, answer: ByFunction) -> str | None:
        for function, hosts in answer.items():
            if len(hosts) < (self.of(function) or 0):
                return f"{len(hosts)} matching host(s) have {function}, and min_hosts is {self.of(function)}"
        return None

    def reach(
        self, read: Callable[[], ByFunction], block: Callable[[float], None] | None = None
    ) -> ByFunction:
        """Reads until there are enough. `block` waits, up to so many seconds, for a reason to read again."""
        while True:
            try:
                answer = read()
                if shortfall := self.shortfall(answer):
                    raise TooFew(shortfall)
                return answer
            except (TooFew, ProgramFailed) as error:
                may_pass = not isinstance(error, ProgramFailed) or error.kind in _PASSING_FAILURES
                now = time.monotonic()
                if not may_pass or now >= self.deadline:
                    raise
            if block:
                block(min(_LONGEST_PAUSE, self.deadline - now))
            time.sleep(max(0.0, min(now + _SHORTEST_PAUSE, self.deadline) - time.monotonic()))
