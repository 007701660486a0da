"""What a fleet costs Consul in memory, beside a fleet of the release that remembers."""

import argparse
import re
import urllib.request
from pathlib import Path

from bench.measure import make_fleet, print_table, progress, resident_mb
from harness import BIN, Mine


def live_heap_mb(mine: Mine) -> float:
    """After a garbage collection. Resident memory also has the collector's slack, which varies."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{mine.consul.url}/debug/pprof/heap?gc=1&debug=1", timeout=120) as reply:
        return int(re.findall(rb"# HeapAlloc = (\d+)", reply.read())[0]) / 1e6


def report(folder: Path, options: argparse.Namespace) -> None:
    file, rows = make_fleet(folder, options.hosts), []
    fleets = [("by default", BIN, []), ("the release, with `remember`", options.released, ["--remember"])]
    for number, (name, programs, flags) in enumerate(fleets):
        progress(f"publishing a fleet: {name}")
        with Mine(folder / str(number), enable_debug=True) as mine:
            mine.fleet(file, "--ttl=24h", *flags, timeout=1800, programs=programs)
            resident = resident_mb(mine.consul.process.pid)
            rows.append([name, f"{live_heap_mb(mine):,.0f}", f"{resident:,.0f}"])
    print_table(
        f"Consul's memory for {options.hosts:,} hosts", ["fleet", "live heap, MB", "resident, MB"], rows
    )
