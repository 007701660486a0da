"""What a keeper costs beside a large fleet that remembers, and that neither writes while idle."""

import json
import time
from argparse import Namespace
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from bench.measure import cpu_seconds, make_fleet, print_table, progress, resident_mb
from harness import BIN, Daemon, Mine, wait_for

ONE_DOWN_IN = 20
# A keeper rests this long at most after its first round, which is the heavy one.
SETTLE_SECONDS = 32
# Long enough for every agent to read its keys back once.
IDLE_SECONDS = 50


def with_hosts_down(file: Path) -> Path:
    hosts = [json.loads(line) for line in file.read_text().splitlines()]
    for host in hosts[::ONE_DOWN_IN]:
        host["state"] = "down"
    file.write_text("".join(json.dumps(host) + "\n" for host in hosts))
    return file


def last_write(mine: Mine) -> int:
    """The index of the latest write to KV, which a read of a missing key gives."""
    with closing(HTTPConnection("127.0.0.1", mine.consul.ports["http"], timeout=60)) as consul:
        consul.request("GET", "/v1/kv/missing")
        return int(consul.getresponse().headers["X-Consul-Index"])


def peak_mb(pid: int) -> float:
    kib = Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]
    return int(kib) * 1024 / 1e6


def report(folder: Path, options: Namespace) -> None:
    down = len(range(0, options.hosts, ONE_DOWN_IN))
    with Mine(folder) as mine:
        progress(f"publishing {options.hosts} hosts that remember, {down} of them down")
        mine.fleet(with_hosts_down(make_fleet(folder, options.hosts)), "--remember", "--ttl=60s", timeout=900)
        command = [BIN / "consul-mine", "keeper", "--forget-after=30d", "--listen=127.0.0.1:0"]
        started = time.monotonic()
        keeper = mine.start(Daemon(command, folder / "keeper", mine.env()))
        wait_for(lambda: keeper.log.count(" is down\n") >= down, 120, "the keeper to note the hosts")
        first_round = time.monotonic() - started

        progress(f"leaving the fleet and its keeper idle for {IDLE_SECONDS} s")
        pid = keeper.process.pid
        time.sleep(SETTLE_SECONDS)
        cpu, index = cpu_seconds(pid), last_write(mine)
        time.sleep(IDLE_SECONDS)
        rows = [
            ("from its start until it has noted every host", f"{first_round:.1f} s"),
            ("resident memory: idle, peak", f"{resident_mb(pid):.1f} MB, {peak_mb(pid):.1f} MB"),
            ("idle: share of a core", f"{(cpu_seconds(pid) - cpu) / IDLE_SECONDS:.2%}"),
            (
                "idle: writes to KV by the fleet and the keeper",
                "none" if last_write(mine) == index else "SOME",
            ),
        ]
    print_table(
        f"A keeper, with {options.hosts:,} hosts of which {down:,} are down", ["what", "measured"], rows
    )
