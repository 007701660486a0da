"""From `send` to the file: `watch` against a bare blocking query that writes the same file."""

import json
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path
from statistics import median

from bench.measure import make_fleet, milliseconds, print_table, progress, resident_mb
from harness import Daemon, Mine, wait_for
from harness.programs import Agent
from harness.watching import connections

FUNCTION = "network.ip_addrs"
ROUNDS = 15
# Longer than a watch gathers changes for.
QUIET_SECONDS = 0.5
# One host in a hundred has this role and an id that starts with it, so the bare query needs no grains.
ROLE = "cache"


def until_replaced(file: Path, agent: Agent, value: str) -> float:
    """The milliseconds from the start of `send` until the file has the value."""
    before = file.stat().st_ino
    command = [agent.program, "send", FUNCTION, json.dumps([value]), "--state-dir", agent.state_dir]
    senders = []

    def send_and_wait() -> None:
        senders.append(subprocess.Popen(command, env=agent.env, stdout=subprocess.DEVNULL))
        wait_for(lambda: file.stat().st_ino != before, 60, every=0.0005)

    took = milliseconds(send_and_wait)
    assert senders[0].wait() == 0 and f'"{value}"' in file.read_text()
    return took


def run_alone(racer: Daemon, file: Path, agent: Agent) -> tuple[float, list[str]]:
    """The median time of a racer that has just been started, and its cells of the table."""
    wait_for(file.exists, 120)
    times, held = [], []
    for number in range(ROUNDS):
        time.sleep(QUIET_SECONDS)
        held.append(connections(racer))
        times.append(until_replaced(file, agent, f"192.0.2.{number}"))
    memory = [resident_mb(racer.process.pid, field) for field in ("VmRSS", "VmHWM")]
    racer.stop()
    cells = [f"{median(times):,.1f} ms, {max(times):,.0f} ms", "{:.1f} MB, {:.1f} MB".format(*memory)]
    return median(times), [*cells, str(max(held))]


def race(mine: Mine, agent: Agent, name: str, target: list[str], id_prefix: str) -> list[list[str]]:
    ours, theirs = mine.folder / f"watch-{name}.json", mine.folder / f"bare-{name}.json"
    our_time, our_cells = run_alone(mine.watch(*target, FUNCTION, "--output-file", ours), ours, agent)
    command = [sys.executable, Path(__file__).with_name("bare_watch.py"), mine.consul.url.split("//")[1]]
    bare = mine.start(Daemon([*command, f"mine/data/{FUNCTION}/{id_prefix}", theirs], mine.folder / name))
    their_time, their_cells = run_alone(bare, theirs, agent)
    assert ours.read_bytes() == theirs.read_bytes()
    hosts = f"{len(json.loads(ours.read_text())):,} {name}"
    return [
        [hosts, "`watch`", *our_cells, f"{our_time / their_time:.2f}"],
        [hosts, "a bare blocking query, in Python", *their_cells, "1"],
    ]


def report(folder: Path, options: Namespace) -> None:
    progress(f"publishing {options.hosts} hosts")
    with Mine(folder) as mine:
        # Their renewals would only add noise.
        mine.fleet(make_fleet(folder, options.hosts), "--ttl", "1h", timeout=900).kill()
        agent = mine.agent(f"{ROLE}0-changing", grains={"role": ROLE}, mine_functions={"test.ping": []})
        agent.ask("send", FUNCTION, "[]", check=True)
        progress("racing")
        rows = race(mine, agent, "by grain", ["-G", f"role:{ROLE}"], ROLE) + race(
            mine, agent, "in all", ["*"], ""
        )
    header = ["hosts", "reader", "time: median, worst", "memory: at the end, peak", "connections", "ratio"]
    print_table("From `send` to the file", header, rows)
