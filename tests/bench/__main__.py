"""Measure consul-mine on real Consul. Progress goes to standard error, and Markdown to standard output."""

import argparse
import tempfile
from pathlib import Path

from bench import agent, queries, soak

PARTS = ["queries", "agent", "soak"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench BENCH_FLAGS=...", description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="run this part [default: all]")
    parser.add_argument("--hosts", type=int, default=10_000, help="the large fleet; the small one has 1,000")
    parser.add_argument("--no-salt", action="store_true", help="leave out Salt's mine, which takes longest")
    parser.add_argument("--soak-seconds", type=int, default=300)
    parser.add_argument("--chart", type=Path, help="write the chart of the queries to this SVG file")
    args = parser.parse_args()
    for part in args.only or PARTS:
        with tempfile.TemporaryDirectory() as name:
            if part == "queries":
                queries.report(Path(name), args.hosts, not args.no_salt, args.chart)
            elif part == "agent":
                agent.report(Path(name))
            else:
                soak.report(Path(name), args.hosts, args.soak_seconds)


main()
