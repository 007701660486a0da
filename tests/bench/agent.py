"""What one agent costs while idle, and how soon its changes show."""

import time
from argparse import Namespace
from functools import partial
from pathlib import Path
from statistics import median, quantiles

from bench.measure import cpu_seconds, milliseconds, print_table, progress, resident_mb
from harness import Agent, Daemon, Mine, wait_for

SETTLE_SECONDS = 10
# Long enough for the functions to run, and for the keys to be read back.
IDLE_SECONDS = 65
SENDS = 1000
JOINS = 20


def send_and_read(mine: Mine, agent: Agent, value: int) -> None:
    agent.ask("send", "count", value, check=True)
    if mine.get(agent.id, "count") != {agent.id: value}:
        raise RuntimeError("an acknowledged value was not there")


def toggle(agent: Agent, watch: Daemon) -> None:
    """Start or stop the agent, and wait for the watch to print."""
    before = watch.out
    if agent.running:
        agent.stop()
    else:
        agent.start()
    wait_for(lambda: watch.out != before, every=0.002)


def report(folder: Path, options: Namespace) -> None:
    # Consul writes Raft entries of its own, so one with no agent runs beside it.
    with Mine(folder) as mine, Mine(folder / "control") as control:
        agent = mine.agent("web1", ttl="15s", grains={"role": "web"})
        progress(f"leaving an agent idle for {IDLE_SECONDS} s")
        pid = agent.process.pid
        time.sleep(SETTLE_SECONDS)
        cpu, rafts = cpu_seconds(pid), {each: each.raft_index() for each in (mine.consul, control.consul)}
        time.sleep(IDLE_SECONDS)
        rows = [
            ("idle: resident memory", f"{resident_mb(pid):.1f} MB"),
            ("idle: share of a core", f"{(cpu_seconds(pid) - cpu) / IDLE_SECONDS:.3%}"),
            (
                "idle: Raft entries, with the agent and with none",
                ", ".join(str(c.raft_index() - n) for c, n in rafts.items()),
            ),
        ]
        progress(f"sending {SENDS} values")
        sends = [milliseconds(partial(send_and_read, mine, agent, value)) for value in range(SENDS)]
        rows.append(
            (
                "`send`, then `get` has it: median, 99th percentile",
                f"{median(sends):.0f} ms, {quantiles(sends, n=100)[98]:.0f} ms",
            )
        )
        progress(f"watching {JOINS} joins and leaves")
        watch = mine.watch("-G", "role:web", "test.ping")
        other = mine.agent("web2", grains={"role": "web"})
        wait_for(lambda: "web2" in watch.out)
        changes = [milliseconds(partial(toggle, other, watch)) for _ in range(JOINS)]
        rows.append(
            (
                "an agent starts or stops, then `watch` prints: median, worst",
                f"{median(changes):.0f} ms, {max(changes):.0f} ms",
            )
        )
    print_table("One agent", ["what", "measured"], rows)
