"""How long Consul takes to give a fleet its tokens. Salt's part, asking the minions, is left out."""

import argparse
import json
from functools import partial
from pathlib import Path

from bench.measure import make_fleet, milliseconds, print_table, progress
from harness import Mine

HOSTS = 500


def grant(mine: Mine, document: str, flags: list[str], changes: list[str]) -> None:
    outcomes = json.loads(mine.query("grant", *flags, input=document, timeout=600, check=True).stdout)
    if any(outcome["changes"] != changes for outcome in outcomes.values()):
        raise RuntimeError(f"grant did not do {changes} for every host")


def report(folder: Path, options: argparse.Namespace) -> None:
    fleet = [
        json.loads(line) for line in make_fleet(folder, min(HOSTS, options.hosts)).read_text().splitlines()
    ]
    nodes = {host["id"]: f"node{number}" for number, host in enumerate(fleet)}

    def document(*more_functions: str) -> str:
        hosts = {
            host["id"]: {"grains": host["grains"], "functions": [*host["mine"], *more_functions]}
            for host in fleet
        }
        return json.dumps({"hosts": hosts, "nodes": nodes})

    steps: list[tuple[str, str, list[str], list[str]]] = [
        ("the first run", document(), [], ["policy created", "token created"]),
        ("a second run, with no change", document(), [], []),
        ("a new function on every host", document("new"), [], ["policy updated"]),
        ("a rotation", document(), ["--rotate"], ["token created"]),
        ("retiring the old tokens", document(), ["--retire"], ["old tokens deleted"]),
    ]
    rows = []
    with Mine(folder, acl=True) as mine:
        for node in nodes.values():
            mine.consul.call("PUT", "catalog/register", {"Node": node, "Address": "127.0.0.1"})
        for name, *step in steps:
            progress(f"grant: {name}")
            rows.append([name, f"{milliseconds(partial(grant, mine, *step)) / 1000:.1f}"])
    print_table(f"`grant` for {len(fleet)} hosts, on Consul's side", ["step", "seconds"], rows)
