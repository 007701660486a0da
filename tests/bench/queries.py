"""Times the whole `consul-mine get` process, beside Consul's floor and Salt's mine."""

import http.client
import json
import subprocess
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from bench import chart, floor, salt_mine
from bench.cases import AGAINST_SALT, NESTED_AND_FLAT, Case, hundred_hosts
from bench.measure import make_fleet, milliseconds, print_table, progress
from harness import BIN, Mine, run

SMALL_FLEET = 1000
MIN_RUNS = 21
# Long enough that one of Consul's garbage collections cannot take up most of a fast query's runs.
MIN_MILLISECONDS = 4000


@dataclass
class Result:
    case: Case
    ids: list[str]
    ours: float
    floor: float
    peak_mb: float


def prepare_fleet(folder: Path, size: int) -> tuple[Path, list[dict[str, Any]]]:
    """The generated fleet, with a flat `zone` grain, and 100 workers picked out by a grain and by id."""
    file = make_fleet(folder, size)
    hosts = [json.loads(line) for line in file.read_text().splitlines()]
    workers = [host for host in hosts if host["grains"]["role"] == "worker"]
    for host in workers[:: len(workers) // 100][:100]:
        host["id"] = f"picked-{host['id']}"
        host["grains"].update(id=host["id"], picked=True)
    for host in hosts:
        host["grains"]["zone"] = host["grains"]["cloud"]["zone"]
    file.write_text("".join(json.dumps(host) + "\n" for host in hosts))
    return file, hosts


def measure(mine: Mine, case: Case, expected: dict[str, object]) -> Result:
    command = [str(BIN / "consul-mine"), "get", "--tgt-type", case.tgt_type, case.target, case.function]
    first = run("time", "--format=%M", *command, env=mine.env(), check=True)
    if json.loads(first.stdout) != expected:
        raise RuntimeError(f"the answer to {case.label} is wrong")
    ids = sorted(expected)
    connection = http.client.HTTPConnection("127.0.0.1", mine.consul.ports["http"])
    plans = [partial(floor.read, connection, plan) for plan in floor.plans(case, ids)]
    cheapest = min(plans, key=lambda plan: min(milliseconds(plan) for _ in range(3)))
    query = partial(subprocess.run, command, env=mine.env(), stdout=subprocess.DEVNULL, check=True)
    # In turns, so that a busy moment costs both alike.
    ours, floors = [], []
    while len(ours) < MIN_RUNS or sum(ours) + sum(floors) < MIN_MILLISECONDS:
        ours.append(milliseconds(query))
        floors.append(milliseconds(cheapest))
    progress(f"{case.label}: {median(ours):.1f} ms, floor {median(floors):.1f} ms")
    return Result(case, ids, median(ours), median(floors), int(first.stderr) * 1024 / 1e6)


def measure_fleet(folder: Path, size: int) -> tuple[Path, list[Result]]:
    progress(f"publishing {size} hosts")
    file, hosts = prepare_fleet(folder, size)
    with Mine(folder / str(size)) as mine:
        # A long TTL, so that neither side is timed beside renewals. The soak has those.
        mine.fleet(file, "--ttl", "24h", timeout=1800)
        results = []
        for case in [*AGAINST_SALT, *NESTED_AND_FLAT, *hundred_hosts([host["grains"] for host in hosts])]:
            expected = {
                host["id"]: host["mine"][case.function] for host in hosts if case.matches(host["grains"])
            }
            results.append(measure(mine, case, expected))
    return file, results


def report(folder: Path, size: int, with_salt: bool, chart_file: Path | None) -> None:
    for hosts in (SMALL_FLEET, size):
        file, results = measure_fleet(folder, hosts)
        answers = {result.case: result.ids for result in results if result.case in AGAINST_SALT}
        salt = salt_mine.fastest(file, answers) if with_salt else {}
        header = [
            "target",
            "function",
            "hosts",
            "ms",
            "floor, ms",
            "1.5 x floor + 5",
            "peak MB",
            "Salt's best, ms",
            "times faster",
        ]
        print_table(
            f"Queries, {hosts:,} hosts", header, (row(result, salt.get(result.case)) for result in results)
        )
    if chart_file and salt:
        bars = [(r.case.label, salt[r.case][0], r.ours, r.floor) for r in results if r.case in salt]
        chart_file.write_text(
            chart.svg(f"Milliseconds for one query of {size:,} hosts, on a log scale", bars)
        )


def row(result: Result, salt: tuple[float, str] | None) -> list[str]:
    figures = [
        f"{value:.1f}" for value in (result.ours, result.floor, 1.5 * result.floor + 5, result.peak_mb)
    ]
    against = [f"{salt[0]:,.0f} ({salt[1]})", f"{salt[0] / result.ours:.0f}"] if salt else ["", ""]
    return [f"`{result.case.label}`", result.case.function, f"{len(result.ids):,}", *figures, *against]
