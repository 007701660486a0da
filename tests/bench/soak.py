"""A whole fleet at the default TTL, with readers and a keeper, and then a wipe."""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from bench.conditions import hosts_that_are_down
from bench.measure import cpu_seconds, make_fleet, milliseconds, print_table, progress, resident_mb
from harness import BIN, Daemon, Mine, wait_for

READERS = [["*"], ["-G", "role:web"]]


def count(mine: Mine, target: list[str]) -> int | None:
    """`None` if the query failed."""
    done = mine.query("get", *target, "network.ip_addrs", "--min-hosts", "0")
    return None if done.returncode else len(json.loads(done.stdout))


def keep_reading(mine: Mine, seconds: int, target: list[str]) -> list[tuple[bool, float]]:
    """Ask once a second. For each answer: whether it was as large as the first, and its milliseconds."""
    expected, outcomes, end = count(mine, target), [], time.monotonic() + seconds
    while (start := time.monotonic()) < end:
        outcomes.append((count(mine, target) == expected, (time.monotonic() - start) * 1000))
        if len(outcomes) % 30 == 0:
            progress(f"{' '.join(target)}: {len(outcomes)} answers")
        time.sleep(max(0, start + 1 - time.monotonic()))
    return outcomes


def last_write(mine: Mine) -> int:
    """The index of the latest write to KV, which a read of a missing key gives."""
    with closing(HTTPConnection("127.0.0.1", mine.consul.ports["http"], timeout=60)) as consul:
        consul.request("GET", "/v1/kv/missing")
        return int(consul.getresponse().headers["X-Consul-Index"])


def start_keeper(mine: Mine, down: int) -> Daemon:
    command = [BIN / "consul-mine", "keeper", "--forget-after=30d", "--listen=127.0.0.1:0"]
    keeper = mine.start(Daemon(command, mine.folder / "keeper", mine.env()))
    wait_for(
        lambda: len(mine.consul.entries("mine/down/")) == down, 120, "the keeper to note the hosts", every=1
    )
    return keeper


def report(folder: Path, options: argparse.Namespace) -> None:
    hosts, seconds = options.hosts, options.soak_seconds
    file = make_fleet(folder, hosts)
    down = hosts_that_are_down([json.loads(line) for line in file.read_text().splitlines()])
    with Mine(folder) as mine:
        progress(f"publishing {hosts} hosts at the default TTL")
        mine.fleet(down)
        start = time.monotonic()
        sim = mine.fleet(file, timeout=1800)
        filled = time.monotonic() - start
        keeper = start_keeper(mine, len(down))
        pids = (mine.consul.process.pid, sim.process.pid, keeper.process.pid)
        sessions, written = set(mine.consul.sessions()), last_write(mine)
        before = [cpu_seconds(pid) for pid in pids]
        with ThreadPoolExecutor() as pool:
            readers = list(pool.map(partial(keep_reading, mine, seconds), READERS))
        cores = [(cpu_seconds(pid) - then) / seconds for pid, then in zip(pids, before, strict=True)]
        rows = [
            ("first publication", f"{filled:.0f} s"),
            (f"sessions that expired in {seconds} s", str(len(sessions - set(mine.consul.sessions())))),
            (
                "answers that failed or lacked a host",
                f"{sum(not whole for r in readers for whole, _ in r)} of {sum(map(len, readers))}",
            ),
            *(
                (f"`{' '.join(target)}` meanwhile, median", f"{median(ms for _, ms in outcomes):.0f} ms")
                for target, outcomes in zip(READERS, readers, strict=True)
            ),
            ("writes to KV by the fleet and the keeper", "none" if last_write(mine) == written else "SOME"),
            ("cores used: Consul, fleet-sim, the keeper", ", ".join(f"{used:.3f}" for used in cores)),
            ("Consul's resident memory", f"{resident_mb(pids[0]):,.0f} MB"),
            (
                "the keeper's memory: now, peak",
                f"{resident_mb(pids[2]):.1f} MB, {resident_mb(pids[2], 'VmHWM'):.1f} MB",
            ),
        ]
        progress("wiping Consul")
        mine.consul.wipe()
        counts: list[int | None] = []

        def is_whole() -> bool:
            counts.append(count(mine, ["*"]))
            return counts[-1] == hosts

        refill = milliseconds(lambda: wait_for(is_whole, 1800, every=1))
        short = sum(found not in (None, 0, hosts) for found in counts)
        rows.append(("refill after a wipe", f"{refill / 1000:.0f} s"))
        rows.append(("short answers with exit 0 meanwhile", f"{short} of {len(counts)}"))
        rows.append(("empty ones, which fail without `--min-hosts 0`", f"{counts.count(0)} of {len(counts)}"))
    print_table(
        f"{hosts:,} hosts at the default TTL, and {len(down):,} that are down", ["what", "measured"], rows
    )
