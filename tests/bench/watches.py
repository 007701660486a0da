"""How soon a watch shows a deliberate change, and what many watches cost a fleet."""

import json
import os
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from bench.measure import cpu_seconds, make_fleet, milliseconds, print_table, progress
from harness import Daemon, Mine, host, wait_for
from harness.watching import ChangingFleet, answers

HOSTS = 3000
WATCHES = 300
ROUNDS = 10
STORM_SECONDS = 60
UNRELATED_WRITES = 100
UNRELATED_PER_SECOND = 17
# Long enough for each watch to renew its waits once.
UNRELATED_ROUNDS = 4
FUNCTION = "network.ip_addrs"

Rows = list[tuple[str, str]]


def until_printed(watch: Daemon, act: Callable[[], object], is_shown: Callable[[dict], bool]) -> float:
    """The milliseconds from the start of `act` until the watch prints an answer that `is_shown`."""
    with watch.out_file.open() as out:
        out.seek(0, os.SEEK_END)
        unfinished = ""

        def has_printed() -> bool:
            nonlocal unfinished
            *whole, unfinished = (unfinished + out.read()).split("\n")
            return any(is_shown(json.loads(line)) for line in whole)

        return milliseconds(lambda: (act(), wait_for(has_printed, 120, every=0.005)))


def summary(times: list[float]) -> str:
    return f"{median(times):,.0f} ms, {max(times):,.0f} ms"


def deliberate_changes(folder: Path) -> Rows:
    progress("draining a host, and swapping three for three")
    with Mine(folder) as mine:
        blue = [mine.agent(f"blue{n}", grains={"role": "web"}) for n in range(3)]
        green = [mine.agent(f"green{n}", grains={"role": "web"}) for n in range(3)]
        for agent in green:
            agent.ask("drain", check=True)
        watch = mine.watch("-G", "role:web", "test.ping")
        wait_for(lambda: watch.out)

        def swap() -> None:
            for agent in blue:
                agent.ask("drain", check=True)
            for agent in green:
                agent.ask("undrain", check=True)

        drains, swaps = [], []
        for _ in range(ROUNDS):
            drains.append(until_printed(watch, partial(blue[0].ask, "drain"), lambda hosts: len(hosts) == 2))
            until_printed(watch, partial(blue[0].ask, "undrain"), lambda hosts: len(hosts) == 3)
            wanted = [agent.id for agent in green]
            swaps.append(until_printed(watch, swap, lambda hosts, wanted=wanted: list(hosts) == wanted))
            blue, green = green, blue
    return [
        ("`drain`, then `watch` prints: median, worst", summary(drains)),
        ("three hosts are swapped for three others: median, worst", summary(swaps)),
    ]


@contextmanager
def one_core() -> Iterator[None]:
    """Whatever is started meanwhile shares one core."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def at_a_rate(count: int, per_second: float) -> Iterator[int]:
    start = time.monotonic()
    for number in range(count):
        yield number
        time.sleep(max(0, start + (number + 1) / per_second - time.monotonic()))


def with_value(name: str, value: object, function: str = FUNCTION, **fields: object) -> dict:
    return {**host(name), "mine": {function: value}, **fields}


def drain_times(
    fleet: ChangingFleet, watch: Daemon, seconds: int, also: Callable[[int], object]
) -> list[float]:
    """Drain or undrain the host `canary` once a second, or as soon as the watch has shown the last."""
    times: list[float] = []
    end = time.monotonic() + seconds
    for number in at_a_rate(seconds, 1):
        if time.monotonic() > end and number % 2 == 0:
            break
        also(number)
        state = "up" if number % 2 else "drained"
        change = partial(fleet.send, with_value("canary", 0, state=state))
        times.append(
            until_printed(watch, change, lambda hosts, state=state: ("canary" in hosts) == (state == "up"))
        )
    return times[::2]


def cost_of_unrelated_writes(fleet: ChangingFleet, consul: int) -> float:
    """All of Consul's CPU seconds, the fleet's renewals too, as the mean of several rounds of writes."""
    before = cpu_seconds(consul)
    for number in at_a_rate(UNRELATED_WRITES * UNRELATED_ROUNDS, UNRELATED_PER_SECOND):
        fleet.send(with_value("unrelated", number, "other"))
    return (cpu_seconds(consul) - before) / UNRELATED_ROUNDS


def many_watches(folder: Path, hosts: int, count: int, seconds: int) -> Rows:
    file = make_fleet(folder, hosts)
    # In a real fleet, the watches would not all come from one address.
    with one_core(), Mine(folder, limits={"http_max_conns_per_client": 5000}) as mine:
        progress(f"publishing {hosts} hosts, on one core")
        fleet = ChangingFleet(mine, file)
        fleet.change(with_value("canary", 0), with_value("changing", 0))
        sessions, consul = set(mine.consul.sessions()), mine.consul.process.pid
        lone = mine.watch("*", FUNCTION)
        wait_for(lambda: lone.out)
        alone = drain_times(fleet, lone, ROUNDS, lambda _: None)
        lone.stop()
        unwatched = cost_of_unrelated_writes(fleet, consul)

        progress(f"starting {count} watches")
        files = [folder / f"answer-{number}.json" for number in range(count)]
        for answer in files:
            mine.watch("*", FUNCTION, "--output-file", answer)
            wait_for(answer.exists, 120, every=0.005)
        small = mine.watch("canary", FUNCTION, "--min-hosts", "0")
        wait_for(lambda: answers(small))

        progress("writing what they do not watch")
        watched = cost_of_unrelated_writes(fleet, consul)

        progress(f"changing what they watch, for {seconds} s")
        amid = drain_times(fleet, small, seconds, lambda number: fleet.send(with_value("changing", number)))
        fleet.change(with_value("changing", "last"))
        behind = set(files)

        def have_caught_up() -> bool:
            behind.difference_update([answer for answer in behind if b'"last"' in answer.read_bytes()])
            return not behind

        catching_up = milliseconds(partial(wait_for, have_caught_up, 300, every=1))
        expired = len(sessions - set(mine.consul.sessions()))
    return [
        (f"a drain, then a lone `watch '*'` of {hosts:,} hosts prints: median, worst", summary(alone)),
        (
            f"Consul's CPU during {UNRELATED_WRITES} writes that {count} such watches do not ask about; "
            "with no watches",
            f"{watched:.2f} s; {unwatched:.2f} s",
        ),
        (
            f"sessions that expired, while their answer kept changing for {seconds} s",
            f"{expired} of {len(sessions):,}",
        ),
        ("a drain meanwhile, then a watch of that host prints: median, worst", summary(amid)),
        (f"the last change, then all {count} have it", f"{catching_up / 1000:.0f} s"),
    ]


def report(folder: Path, options: Namespace) -> None:
    print_table("Deliberate changes", ["what", "measured"], deliberate_changes(folder / "few"))
    hosts = min(HOSTS, options.hosts)
    rows = many_watches(folder, hosts, hosts * WATCHES // HOSTS, max(ROUNDS, STORM_SECONDS * hosts // HOSTS))
    print_table("Many watches, with Consul and the fleet on one core", ["what", "measured"], rows)
