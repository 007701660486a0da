"""Clocks, gauges and tables."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from harness import ROOT

_STARTED = time.monotonic()


def progress(message: str) -> None:
    print(f"[{time.monotonic() - _STARTED:4.0f} s] {message}", file=sys.stderr, flush=True)


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def resident_mb(pid: int, field: str = "VmRSS") -> float:
    """The field `VmHWM` gives the peak."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields[field].split()[0]) * 1024 / 1e6


def cpu_seconds(pid: int) -> float:
    """Of the threads that are alive, to the nanosecond."""
    return (
        sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
    )


def make_fleet(folder: Path, hosts: int) -> Path:
    file = folder / f"fleet-{hosts}.jsonl"
    with file.open("w") as out:
        subprocess.run(
            [sys.executable, ROOT / "tests/tools/make_fleet.py", str(hosts)], stdout=out, check=True
        )
    return file


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
