"""What a watch costs Consul, in requests, bytes and connections."""

import re
import time

from harness import holds_for, host, wait_for
from harness.watching import ChangingFleet, answers, connections, ids, web


def waits(relay):
    return [request for request in relay.requests if "wait=" in request.path]


def reads(relay):
    """A watch starts each read with a probe of its first function."""
    return [request for request in relay.requests if re.match(r"/v1/kv/mine/data/[^/]+/=probe", request.path)]


def start(mine, relay, *words):
    """A watch through the relay, which has shown its first answer and is waiting."""
    before = len(waits(relay))
    watch = mine.watch(*words, "--consul-addr", relay.url)
    wait_for(lambda: watch.out and len(waits(relay)) > before, 30)
    return watch


def with_values(name, **values):
    return {**host(name, role="web"), "mine": values}


def test_unrelated_writes_cause_next_to_no_requests_and_no_change_is_missed(mine, relay):
    fleet = ChangingFleet(mine, [*web(*"abcd"), with_values("x", other=0)])
    watch = start(mine, relay, "-G", "role:web", "f")
    relay.reset()
    started = time.monotonic()
    for value in range(100):
        fleet.change({**host("y", role="db"), "mine": {"other": value}})
        mine.consul.call("PUT", "kv/elsewhere", value)
    # The waits of the start, and three requests for each look at the empty folders.
    assert len(relay.requests) <= 6 + 3 * (time.monotonic() - started) / 8
    # This host shows only in a folder that was empty, since its roles do not fit in the index.
    fleet.change(host("z", role=["web", "x" * 200]))
    wait_for(lambda: ids(watch) == ["abcd", "abcdz"], 30)


def test_a_watch_wakes_only_for_its_own_host_and_function(mine, relay):
    names = [f"web{number}" for number in range(1, 400)]
    fleet = ChangingFleet(mine, [with_values(name, ip_addrs=0, ip_addrs6=0) for name in names])
    one = start(mine, relay, "web1", "ip_addrs6")
    every = start(mine, relay, "*", "ip_addrs")
    relay.reset()
    for value in range(1, 6):
        fleet.change(*(with_values(name, ip_addrs=0, ip_addrs6=value) for name in ("web10", "web2")))
    holds_for(1, lambda: not reads(relay) and relay.reply_bytes < 2000)
    for value in (1, 2):
        relay.reset()
        fleet.change(with_values("web1", ip_addrs=value, ip_addrs6=value))
        wait_for(lambda value=value: answers(one)[-1]["web1"] == answers(every)[-1]["web1"] == value)
    # After its first listing of a folder, a wait has Consul cut the names short.
    folder_waits = [request.path for request in waits(relay) if "data/ip_addrs/?" in request.path]
    assert len(mine.consul.call("GET", re.sub(r"^/v1/|&index=.*", "", folder_waits[-1]))) == 1


def test_what_is_absent_is_waited_for_too(mine, relay):
    fleet = ChangingFleet(mine, web("a"))
    by_id = start(mine, relay, "b", "f", "--min-hosts", "0")
    by_role = start(mine, relay, "-G", "role:db", "f", "--min-hosts", "0")
    restricted = start(mine, relay, "*", "f", "--out", "report")
    fleet.change(*web("a", mine={"f": 1}), host("b", role="db"))
    wait_for(lambda: ids(by_id) == ids(by_role) == ["", "b"], 30)
    fleet.change({**host("secretive"), "mine": {}, "restricted": ["f"]})
    wait_for(lambda: "secretive" in restricted.out, 30)


def test_a_watch_of_many_functions_and_terms_holds_a_few_connections(mine):
    functions = [f"f{number}" for number in range(30)]
    grains = {f"g{number}": "x" for number in range(12)}

    def line(name, value):
        return {**host(name, **grains), "mine": dict.fromkeys(functions[:20], value), "restricted": ["f29"]}

    fleet = ChangingFleet(mine, [line(name, 0) for name in "abcde"])
    target = " and ".join(f"G@{name}:x" for name in grains) + " and not G@cpu_flags:x and not G@env:dev"
    watch = mine.watch("-C", target, ",".join(functions), "--strict")
    held = []
    for value in range(4):
        fleet.change(line("a", value))

        def has_shown(value=value):
            held.append(connections(watch))
            return watch.out and answers(watch)[-1]["f19"]["a"] == value

        wait_for(has_shown, 30, every=0.005)
    assert 0 < max(held) <= 8


def test_a_wait_is_short_and_one_that_is_cut_is_no_sign_of_lost_data(mine, relay):
    _, leaving = mine.fleet(web(*"abc")), mine.fleet(web("d"))
    watch = start(mine, relay, "*", "f", "--grace", "1h")
    assert (
        max(int(re.search(r"wait=(\d+)ms", request.path)[1]) for request in waits(relay)) * 17 / 16 < 25_000
    )

    def cut_waits(request):
        if "wait=" in request.path:
            raise ConnectionResetError

    relay.interfere = cut_waits
    mine.fleet(web("e"))
    wait_for(lambda: ids(watch) == ["abcd", "abcde"])
    leaving.stop()
    wait_for(lambda: ids(watch) == ["abcd", "abcde", "abce"])
    assert watch.log == ""


def test_a_watch_slows_down_with_consul_and_catches_up(mine, relay):
    fleet = ChangingFleet(mine, [host(f"h{number}", 0) for number in range(900)])
    watch = start(mine, relay, "*", "f")
    relay.interfere = lambda request: time.sleep(0.4)
    relay.reset()
    # This many hosts may be put off for 9 s or more.
    value, end = 0, time.monotonic() + 4
    while time.monotonic() < end:
        value += 1
        fleet.change(host("h0", value))
    assert relay.reply_bytes < 900 * 100, "the values were read"
    relay.interfere = lambda request: None
    wait_for(lambda: answers(watch)[-1]["h0"] == value, 30)
