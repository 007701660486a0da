"""The same queries under other conditions: hosts down, opaque ids, large values, a far Consul, a storm."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.cases import AGAINST_SALT, CACHE, COMPOUND, EVERYONE, WEB, Case
from bench.measure import print_table, progress
from bench.timing import Get, Host, in_turns
from harness import BIN, Mine, Relay, run

SHARE_DOWN = 0.05
OPAQUE_FLEET = 3000
LARGE_VALUES, LARGE_VALUE_BYTES = 200, 516_000
DISTANCE_SECONDS = 0.04
STORM_GETS, STORM_AT_ONCE = 1000, 100


@dataclass
class Storm:
    program: str
    failed: int
    seconds: float


def publish(mine: Mine, hosts: Path | list[Host], *flags: str) -> None:
    progress("publishing a fleet")
    # A long TTL, so that no query is timed beside renewals. The soak has those.
    mine.fleet(hosts, "--ttl", "24h", *flags, timeout=1800)


def include_down(mine: Mine, hosts: list[Host]) -> None:
    """Adds hosts that are down to the fleet."""
    down = hosts_that_are_down(hosts)
    publish(mine, down)
    rows = []
    for case in AGAINST_SALT:
        default, everyone = (
            Get(mine, BIN, case, hosts),
            Get(mine, BIN, case, hosts + down, ["--include-down"]),
        )
        default.check()
        peak_mb = everyone.check()
        default_ms, ms = in_turns(default.runner(), everyone.runner())
        figures = (f"{value:.1f}" for value in (default_ms, ms, ms / default_ms, peak_mb))
        rows.append([f"`{case.label}`", f"{len(everyone.expected()):,}", *figures])
    header = ["target", "hosts", "default, ms", "`--include-down`, ms", "ratio", "peak MB"]
    print_table(f"{len(hosts):,} hosts that are up, and {len(down):,} that are down", header, rows)


def hosts_that_are_down(hosts: list[Host]) -> list[Host]:
    """Twins of some of the hosts."""
    twins = []
    for host in random.Random(1).sample(hosts, round(SHARE_DOWN * len(hosts))):
        name = f"{host['id']}-old"
        twins.append({**host, "id": name, "grains": {**host["grains"], "id": name}, "state": "down"})
    return twins


def opaque_ids(folder: Path, hosts: list[Host], released: Path) -> None:
    rng, fleet = random.Random(1), []
    for host in hosts[:OPAQUE_FLEET]:
        name = f"i-0{rng.getrandbits(64):016x}"
        fleet.append({**host, "id": name, "grains": {**host["grains"], "id": name}})
    workers = Case("grain", "role:worker", lambda g: g["role"] == "worker")
    with Mine(folder / "opaque") as mine, Relay(mine.consul) as relay:
        publish(mine, fleet)
        rows = [
            compare(mine, relay, case, fleet, released, timed_there=False) for case in (CACHE, workers, WEB)
        ]
    print_comparison(f"{len(fleet):,} hosts with ids such as `i-0abc12`", rows)


def large_values(folder: Path) -> None:
    value = "x" * LARGE_VALUE_BYTES
    fleet = [{"id": f"host{n}", "grains": {}, "mine": {"large": value}} for n in range(LARGE_VALUES)]
    rows = []
    with Mine(folder / "large-values") as mine:
        publish(mine, fleet)
        for form in ("json", "lines", "yaml"):
            command = [BIN / "consul-mine", "get", "*", "large", "--out", form, "--timeout", "60s"]
            done = run("time", "--format=%U %S %M", *command, env=mine.env(), check=True)
            if done.stdout.count(value) != LARGE_VALUES:
                raise RuntimeError(f"the answer of {command} is wrong")
            user, system, peak_kib = map(float, done.stderr.split())
            sizes = (f"{size / 1e6:.0f}" for size in (len(done.stdout), peak_kib * 1024))
            rows.append([f"`{form}`", f"{user + system:.2f}", *sizes])
    header = ["form", "our CPU, s", "answer, MB", "peak MB"]
    print_table(f"{LARGE_VALUES} values of {LARGE_VALUE_BYTES // 1000} kB", header, rows)


def far_away(mine: Mine, hosts: list[Host], released: Path) -> None:
    with Relay(mine.consul) as relay:
        relay.interfere = lambda request: time.sleep(DISTANCE_SECONDS)
        cases = (CACHE, WEB, COMPOUND, EVERYONE)
        rows = [compare(mine, relay, case, hosts, released, timed_there=True) for case in cases]
    print_comparison(
        f"{len(hosts):,} hosts, with {DISTANCE_SECONDS * 1000:.0f} ms added to each request", rows
    )


def compare(
    mine: Mine, relay: Relay, case: Case, hosts: list[Host], released: Path, timed_there: bool
) -> list[str]:
    """Counts each program's traffic at the relay, and times both, through the relay or not."""
    traffic, runners = [], []
    for programs in (BIN, released):
        relayed = Get(mine, programs, case, hosts, ["--consul-addr", relay.url])
        relay.reset()
        relayed.check()
        traffic.append([str(len(relay.requests)), f"{relay.reply_bytes / 1000:,.0f}"])
        runners.append((relayed if timed_there else Get(mine, programs, case, hosts)).runner())
    ours, theirs = (f"{ms:.1f}" for ms in in_turns(*runners))
    return [f"`{case.label}`", f"{len(relayed.expected()):,}", ours, *traffic[0], theirs, *traffic[1]]


def print_comparison(title: str, rows: list[list[str]]) -> None:
    print_table(title, ["target", "hosts", "ms", "requests", "kB", "the release: ms", "requests", "kB"], rows)


def storms(mine: Mine, hosts: list[Host], released: Path) -> list[Storm]:
    results = []
    for name, programs in [("consul-mine", BIN), ("the release", released)]:
        get, start = Get(mine, programs, CACHE, hosts).runner(), time.perf_counter()
        with ThreadPoolExecutor(STORM_AT_ONCE) as pool:
            codes = [pool.submit(get) for _ in range(STORM_GETS)]
        failed = sum(code.result() != 0 for code in codes)
        results.append(Storm(name, failed, time.perf_counter() - start))
    return results


def print_storms(results: list[Storm], salt: dict[Case, tuple[float, str]]) -> None:
    rows = [
        [own.program, str(own.failed), f"{(STORM_GETS - own.failed) / own.seconds:.0f}"] for own in results
    ]
    if CACHE in salt:
        cores = len(os.sched_getaffinity(0))
        rows.append(
            [
                f"Salt's best, reckoned as one call on each of {cores} cores",
                "",
                f"{cores * 1000 / salt[CACHE][0]:.1f}",
            ]
        )
    title = f"{STORM_GETS:,} times `get {CACHE.label}`, {STORM_AT_ONCE} at a time"
    print_table(title, ["program", "failed", "answers a second"], rows)
