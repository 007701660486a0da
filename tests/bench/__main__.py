"""Measure consul-mine on real Consul. Progress goes to standard error, and Markdown to standard output."""

import argparse
import importlib
import tempfile
from pathlib import Path

from harness import RELEASED_BIN

# Each is a module with `report(folder, options)`.
PARTS = ["queries", "memory", "race", "watches", "agent", "accidents", "grant", "jinja", "soak"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench BENCH_FLAGS=...", description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="run this part [default: all]")
    parser.add_argument("--hosts", type=int, default=10_000, help="the large fleet; the small one has 1,000")
    parser.add_argument("--no-salt", action="store_true", help="leave out Salt's mine, which takes longest")
    parser.add_argument("--soak-seconds", type=int, default=120)
    parser.add_argument("--chart", type=Path, help="write the chart of the queries to this SVG file")
    parser.add_argument("--released", type=Path, default=RELEASED_BIN, help="the programs to compare with")
    options = parser.parse_args()
    for part in options.only or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            importlib.import_module(f"bench.{part}").report(Path(folder), options)


main()
