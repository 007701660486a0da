"""Times the whole `consul-mine get` process, beside the release's, Consul's floor and Salt's mine."""

import argparse
import http.client
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import chart, conditions, floor, salt_mine
from bench.cases import AGAINST_SALT, NESTED_AND_FLAT, SUBNET, Case, hundred_hosts
from bench.measure import make_fleet, milliseconds, print_table, progress
from bench.timing import Get, Host, in_turns
from harness import BIN, Mine

SMALL_FLEET = 1000


@dataclass
class Result:
    case: Case
    ids: list[str]
    ours: float
    released: float
    floor: float
    peak_mb: float


def prepare_fleet(folder: Path, size: int) -> tuple[Path, list[Host]]:
    """The generated fleet, with a flat `zone` grain, and 100 workers picked out by a grain and by id."""
    file = make_fleet(folder, size)
    hosts = [json.loads(line) for line in file.read_text().splitlines()]
    workers = [host for host in hosts if host["grains"]["role"] == "worker"]
    for host in workers[:: max(1, len(workers) // 100)][:100]:
        host["id"] = f"picked-{host['id']}"
        host["grains"].update(id=host["id"], picked=True)
    for host in hosts:
        host["grains"]["zone"] = host["grains"]["cloud"]["zone"]
    file.write_text("".join(json.dumps(host) + "\n" for host in hosts))
    return file, hosts


def measure(mine: Mine, case: Case, hosts: list[Host], released_programs: Path) -> Result:
    ours, released = (Get(mine, programs, case, hosts) for programs in (BIN, released_programs))
    released.check()
    peak_mb, ids = ours.check(), sorted(ours.expected())
    connection = http.client.HTTPConnection("127.0.0.1", mine.consul.ports["http"])
    plans = [partial(floor.read, connection, plan) for plan in floor.plans(case, ids)]
    cheapest = min(plans, key=lambda plan: min(milliseconds(plan) for _ in range(2)))
    ours_ms, released_ms, floor_ms = in_turns(ours.runner(), released.runner(), cheapest)
    progress(f"{case.label}: {ours_ms:.1f} ms, the release {released_ms:.1f} ms, floor {floor_ms:.1f} ms")
    return Result(case, ids, ours_ms, released_ms, floor_ms, peak_mb)


def report(folder: Path, options: argparse.Namespace) -> None:
    file, hosts = prepare_fleet(folder, min(SMALL_FLEET, options.hosts))
    with Mine(folder / "small") as mine:
        conditions.publish(mine, file)
        cases = hundred_hosts([host["grains"] for host in hosts])
        print_results(len(hosts), [measure(mine, case, hosts, options.released) for case in cases], {})

    file, hosts = prepare_fleet(folder, options.hosts)
    with Mine(folder / "large") as mine:
        conditions.publish(mine, file)
        cases = [*AGAINST_SALT, SUBNET, *NESTED_AND_FLAT, *hundred_hosts([host["grains"] for host in hosts])]
        results = [measure(mine, case, hosts, options.released) for case in cases]
        conditions.far_away(mine, hosts, options.released)
        storms = conditions.storms(mine, hosts, options.released)
        conditions.include_down(mine, hosts)
    conditions.opaque_ids(folder, hosts, options.released)
    conditions.large_values(folder)

    answers = {result.case: result.ids for result in results if result.case in [*AGAINST_SALT, SUBNET]}
    salt = {} if options.no_salt else salt_mine.fastest(file, answers)
    print_results(len(hosts), results, salt)
    conditions.print_storms(storms, salt)
    if options.chart and salt:
        bars = [(r.case.label, salt[r.case][0], r.ours, r.floor) for r in results if r.case in salt]
        title = f"Milliseconds for one query of {len(hosts):,} hosts, on a log scale"
        options.chart.write_text(chart.svg(title, bars))


def print_results(size: int, results: list[Result], salt: dict[Case, tuple[float, str]]) -> None:
    header = ["target", "function", "hosts", "ms", "the release, ms", "floor, ms", "peak MB"]
    rows = (row(result, salt.get(result.case)) for result in results)
    print_table(f"Queries, {size:,} hosts", [*header, "Salt's best, ms", "times faster"], rows)


def row(result: Result, salt: tuple[float, str] | None) -> list[str]:
    figures = [f"{value:.1f}" for value in (result.ours, result.released, result.floor, result.peak_mb)]
    against = [f"{salt[0]:,.0f} ({salt[1]})", f"{salt[0] / result.ours:.0f}"] if salt else ["", ""]
    return [f"`{result.case.label}`", result.case.function, f"{len(result.ids):,}", *figures, *against]
