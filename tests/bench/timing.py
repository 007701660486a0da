"""Times whole `consul-mine get` processes, after checking their answers."""

import json
import random
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from bench.cases import Case
from bench.measure import milliseconds
from harness import Mine, run

Host = dict[str, Any]

MIN_RUNS = 21
# Long enough to outlast one of Consul's garbage collections, which slows all queries for seconds.
MIN_MILLISECONDS = 6_000


@dataclass
class Get:
    """One command line, with the answer that it has to give."""

    mine: Mine
    programs: Path
    case: Case
    hosts: list[Host]
    flags: Sequence[str] = ()

    @property
    def command(self) -> list[str]:
        question = ["--tgt-type", self.case.tgt_type, self.case.target, self.case.function]
        return [str(self.programs / "consul-mine"), "get", *question, *self.flags]

    def expected(self) -> dict[str, object]:
        matching = (host for host in self.hosts if self.case.matches(host["grains"]))
        return {host["id"]: host["mine"][self.case.function] for host in matching}

    def check(self) -> float:
        """Raises unless the answer is right. Returns the peak memory in MB."""
        done = run("time", "--format=%M", *self.command, env=self.mine.env(), check=True)
        if json.loads(done.stdout) != self.expected():
            raise RuntimeError(f"the answer of {self.command} is wrong")
        return int(done.stderr.splitlines()[-1]) * 1024 / 1e6

    def runner(self) -> Callable[[], int]:
        """Runs the command with its output discarded, and gives the exit code."""
        command, env = self.command, self.mine.env()
        return lambda: subprocess.call(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def in_turns(*jobs: Callable[[], int | None]) -> list[float]:
    """The median milliseconds of each.

    They take turns, so that a busy moment costs all alike. The order varies, since a job warms up the next.
    """

    def succeed(job: Callable[[], int | None]) -> float:
        codes: list[int | None] = []
        elapsed = milliseconds(lambda: codes.append(job()))
        if codes[0]:
            raise RuntimeError(f"a timed query exited with {codes[0]}")
        return elapsed

    rng = random.Random(1)
    times: list[list[float]] = [[] for _ in jobs]
    while len(times[0]) < MIN_RUNS or sum(map(sum, times)) < MIN_MILLISECONDS:
        for turn in rng.sample(range(len(jobs)), len(jobs)):
            times[turn].append(succeed(jobs[turn]))
    return [median(own) for own in times]
