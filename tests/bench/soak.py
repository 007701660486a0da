"""A whole fleet at the default TTL, with readers, and then a wipe."""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from bench.measure import cpu_seconds, make_fleet, milliseconds, print_table, progress, resident_mb
from harness import Mine, wait_for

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


def report(folder: Path, options: argparse.Namespace) -> None:
    hosts, seconds = options.hosts, options.soak_seconds
    file = make_fleet(folder, hosts)
    with Mine(folder) as mine:
        progress(f"publishing {hosts} hosts at the default TTL")
        empty_mb, start = resident_mb(mine.consul.process.pid), time.monotonic()
        sim = mine.fleet(file, timeout=1800)
        filled = time.monotonic() - start
        pids, sessions = (mine.consul.process.pid, sim.process.pid), set(mine.consul.sessions())
        before, raft = [cpu_seconds(pid) for pid in pids], mine.consul.raft_index()
        with ThreadPoolExecutor() as pool:
            readers = list(pool.map(partial(keep_reading, mine, seconds), READERS))
        cores = [(cpu_seconds(pid) - then) / seconds for pid, then in zip(pids, before, strict=True)]
        full_mb = resident_mb(pids[0])
        rows = [
            ("first publication", f"{filled:.0f} s"),
            (
                f"sessions that expired in {seconds} s",
                f"{len(sessions - set(mine.consul.sessions()))} of {len(sessions):,}",
            ),
            (
                "answers that failed or lacked a host",
                f"{sum(not whole for r in readers for whole, _ in r)} of {sum(map(len, readers))}",
            ),
            *(
                (f"`{' '.join(target)}` meanwhile, median", f"{median(ms for _, ms in outcomes):.0f} ms")
                for target, outcomes in zip(READERS, readers, strict=True)
            ),
            ("Raft entries", str(mine.consul.raft_index() - raft)),
            ("cores used: Consul, fleet-sim", f"{cores[0]:.2f}, {cores[1]:.2f}"),
            (
                "Consul's resident memory",
                f"{full_mb:,.0f} MB, {(full_mb - empty_mb) * 1000 / hosts:.0f} kB a host",
            ),
        ]
        progress("wiping Consul")
        mine.consul.wipe()
        refill = milliseconds(lambda: wait_for(lambda: count(mine, ["*"]) == hosts, 1800, every=1))
        rows.append(("refill after a wipe", f"{refill / 1000:.0f} s"))
    print_table(f"{hosts:,} hosts at the default TTL", ["what", "measured"], rows)
