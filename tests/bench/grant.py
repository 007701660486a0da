"""How long Consul takes to give a fleet its tokens. Salt's part, asking the minions, is left out."""

import argparse
import json
from functools import partial
from pathlib import Path
from statistics import median

from bench.measure import make_fleet, milliseconds, print_table, progress
from bench.timing import Host
from harness import BIN, Mine, run

HOSTS = 500
RUNS = 3
# For each step: more functions for every host, the flags, and the changes that it has to make.
STEPS: dict[str, tuple[list[str], list[str], list[str]]] = {
    "the first run": ([], [], ["policy created", "token created"]),
    "a second run, with no change": ([], [], []),
    "a new function on every host": (["new"], [], ["policy updated"]),
    "a rotation": ([], ["--rotate"], ["token created"]),
    "retiring the old tokens": ([], ["--retire"], ["old tokens deleted"]),
}


def grant(mine: Mine, programs: Path, document: str, flags: list[str], changes: list[str]) -> None:
    done = run(
        programs / "consul-mine", "grant", *flags, input=document, env=mine.env(), timeout=600, check=True
    )
    if any(outcome["changes"] != changes for outcome in json.loads(done.stdout).values()):
        raise RuntimeError(f"grant did not do {changes} for every host")


def seconds_of_each_step(folder: Path, programs: Path, fleet: list[Host]) -> list[float]:
    # The release needs a node for each host.
    nodes = {host["id"]: f"node{number}" for number, host in enumerate(fleet)}
    times = []
    with Mine(folder, acl=True) as mine:
        for node in nodes.values():
            mine.consul.call("PUT", "catalog/register", {"Node": node, "Address": "127.0.0.1"})
        for more_functions, flags, changes in STEPS.values():
            hosts = {
                host["id"]: {"grains": host["grains"], "functions": [*host["mine"], *more_functions]}
                for host in fleet
            }
            document = json.dumps({"hosts": hosts, "nodes": nodes})
            times.append(milliseconds(partial(grant, mine, programs, document, flags, changes)) / 1000)
    return times


def report(folder: Path, options: argparse.Namespace) -> None:
    file = make_fleet(folder, min(HOSTS, options.hosts))
    fleet = [json.loads(line) for line in file.read_text().splitlines()]
    runs: dict[Path, list[list[float]]] = {BIN: [], options.released: []}
    for number in range(RUNS):
        progress(f"grant: run {number + 1}")
        for turn, (programs, own) in enumerate(runs.items()):
            own.append(seconds_of_each_step(folder / f"{number}-{turn}", programs, fleet))
    columns = [[f"{median(step):.2f}" for step in zip(*own, strict=True)] for own in runs.values()]
    print_table(
        f"`grant` for {len(fleet)} hosts, on Consul's side (median of {RUNS})",
        ["step", "seconds", "the release, seconds"],
        zip(STEPS, *columns, strict=True),
    )
