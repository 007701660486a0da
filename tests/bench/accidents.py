"""Wrong answers with exit 0, while Consul is restored, paused and wiped under real agents."""

import argparse
import json
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.measure import print_table, progress
from harness import Mine

HOSTS = 100
PAUSE_SECONDS = 25
READ_EVERY = 0.1
# Long enough for a refill to end, and for a session that an accident has doomed to expire.
READ_SECONDS = 12


def read_after(mine: Mine, accident: Callable[[], object], right: dict[str, str]) -> list[str]:
    """The answers, the failures, the wrong answers, and when the last wrong one came."""

    def ask() -> tuple[float, bool | None]:
        done = mine.query("get", "*", "release")
        return time.monotonic(), None if done.returncode else json.loads(done.stdout) == right

    accident()
    start, asked = time.monotonic(), []
    with ThreadPoolExecutor(round(READ_SECONDS / READ_EVERY)) as pool:
        while time.monotonic() < start + READ_SECONDS:
            asked.append(pool.submit(ask))
            time.sleep(READ_EVERY)
    outcomes = [answer.result() for answer in asked]
    wrong = [at - start for at, is_right in outcomes if is_right is False]
    failed = sum(is_right is None for _, is_right in outcomes)
    return [str(len(outcomes)), str(failed), str(len(wrong)), f"{max(wrong):.1f}" if wrong else ""]


def report(folder: Path, options: argparse.Namespace) -> None:
    # In a real fleet, each host would have a Consul client of its own to connect to.
    with Mine(folder, limits={"http_max_conns_per_client": 5000}) as mine:
        progress(f"starting {HOSTS} agents")
        agents = [mine.agent(f"web{number}") for number in range(HOSTS)]

        def release(version: str) -> dict[str, str]:
            for agent in agents:
                agent.ask("send", "release", json.dumps(version), check=True)
            return {agent.id: version for agent in agents}

        def pause() -> None:
            mine.consul.process.send_signal(signal.SIGSTOP)
            time.sleep(PAUSE_SECONDS)
            mine.consul.process.send_signal(signal.SIGCONT)

        release("old")
        snapshot = mine.consul.call("GET", "snapshot", raw=True)
        right = release("new")
        accidents: dict[str, Callable[[], object]] = {
            "a snapshot with old values is restored": lambda: mine.consul.call("PUT", "snapshot", snapshot),
            f"Consul is paused for {PAUSE_SECONDS} s": pause,
            "Consul is wiped": mine.consul.wipe,
        }
        rows = [[name, *read_after(mine, accident, right)] for name, accident in accidents.items()]
    header = ["accident", "queries", "failed", "wrong, with exit 0", "the last of those, s"]
    print_table(f"{HOSTS} agents with a TTL of 10 s", header, rows)
