"""`watch` shows a deliberate change at once, and holds what looks like a fault."""

import json
import signal
import time

from harness import BIN, Daemon, Mine, free_port, host, wait_for
from harness.watching import ChangingFleet, answers, ids, shows, started, web

# Whatever shows in spite of this was not held.
HOLD_FOR_EVER = ["--grace", "1h"]


def only(letters):
    return dict.fromkeys(letters, True)


def give_grains(agent, **grains):
    agent.configure(grains=grains)
    agent.signal(signal.SIGHUP)


def test_a_failover_and_a_deleted_function_show_at_once(mine):
    first, second = (
        mine.agent("db1", grains={"role": "primary"}),
        mine.agent("db2", grains={"role": "replica"}),
    )
    for agent in (first, second):
        agent.ask("send", "f", "1")
        agent.ask("send", "g", "2")
    watch = started(mine, "-G", "role:primary", "f,g", *HOLD_FOR_EVER)
    give_grains(first, role="replica")
    give_grains(second, role="primary")
    shows(watch, {"f": {"db2": 1}, "g": {"db2": 2}})
    second.ask("delete", "g")
    shows(watch, {"f": {"db2": 1}})
    second.ask("delete", "f")
    shows(watch, {})
    assert "holding" not in watch.log


def test_every_host_can_be_drained_moved_or_evicted_but_min_hosts_still_holds(mine):
    fleet = ChangingFleet(mine, web(*"abc"))
    words = ["-C", "G@role:web and not G@cpu_flags:old", "f", *HOLD_FOR_EVER]
    watch, careful = started(mine, *words), started(mine, *words, "--min-hosts", "1", "--settle", "0")
    fleet.change(*web(*"abc", state="drained"))
    shows(watch, {})
    fleet.change(*web(*"abc"))
    shows(watch, only("abc"))
    # This grain is not indexed, so its change leaves the hosts' records as they are.
    fleet.change(*(host(name, role="web", cpu_flags=["old"]) for name in "abc"), *web(*"def"))
    shows(watch, only("def"))
    assert mine.query("evict", *"def").returncode == 0
    shows(watch, {})
    assert "" not in ids(careful) and "holding" not in watch.log


def test_a_check_that_fails_everywhere_is_held_while_a_drain_and_a_newcomer_pass(mine):
    fleet = ChangingFleet(mine, web(*"abcde"))
    watch = started(mine, "*", "f", "--settle", "2s", *HOLD_FOR_EVER)
    fleet.change(*web("e", state="unready"))
    shows(watch, only("abcd"))
    fleet.change(*web("a", state="unready"))
    fleet.change(*web(*"bcd", state="unready"))
    wait_for(lambda: "holding" in watch.log, 30)
    fleet.change(*web("z"))
    shows(watch, only("bcdz"))
    # No value changes here, only the record of a host that is out already.
    fleet.change(*web("b", state="drained"))
    shows(watch, only("cdz"))
    assert len(answers(watch)) == 4


def test_keys_that_someone_deletes_are_lost_data_even_for_one_host(mine):
    fleet = ChangingFleet(mine, web(*"abcde"))
    watch = started(mine, "-G", "role:web", "f", *HOLD_FOR_EVER)
    fleet.change(host("a", role="web", rack=1))
    for key in ("data/f/a", "index/role/web/b"):
        mine.consul.call("DELETE", f"kv/mine/{key}")
    fleet.change(*web("z"))
    shows(watch, only("abcdez"))
    assert ids(watch) == ["abcde", "abcdez"]


def test_a_restored_snapshot_undoes_neither_a_failover_nor_a_drain(mine):
    fleet = ChangingFleet(mine, [*web("a", "b"), host("c", role="db")], "--ttl", "20s")
    snapshot = mine.consul.call("GET", "snapshot", raw=True)
    fleet.change(host("a", role="db"), *web("b", state="drained"), *web("c"))
    watch = started(mine, "-G", "role:web", "f", "--settle", "0", "--grace", "1ms")
    control = started(mine, "-G", "role:web", "f", "--settle", "1s", "--grace", "0")
    # The hosts repair a restore within moments, unless they are kept from it.
    fleet.signal(signal.SIGSTOP)
    mine.consul.call("PUT", "snapshot", snapshot, raw=True)
    shows(control, only("ab"))
    fleet.signal(signal.SIGCONT)
    fleet.change(*web("z"))
    shows(watch, only("cz"))
    assert ids(watch) == ["c", "cz"]


def test_with_down_hosts_included_only_a_real_change_shows(mine):
    def line(name, role="web", **fields):
        return {**host(name, {"ip": name.upper()}, role=role), **fields}

    fleet = ChangingFleet(mine, [line(name) for name in "abc"], "--remember")
    words = ["-G", "role:web", "f", "--include-down", "--field", "ip", "--out", "txt", *HOLD_FOR_EVER]
    watch = started(mine, *words)
    fleet.change(line("a", state="down"), line("b", state="drained"), line("c", state="stopped"))
    fleet.change(line("b", role="db", state="drained"))
    wait_for(lambda: watch.out == "a: A\nb: B\nc: C\n" + "a: A\nc: C\n", 30)
    assert mine.query("evict", "a").returncode == 0
    wait_for(lambda: watch.out.endswith("c: C\nc: C\n"), 30)


def test_a_strict_watch_waits_for_a_failing_function_but_no_longer_than_the_grace(mine):
    fleet = ChangingFleet(mine, web(*"abc"))
    patient = started(mine, "*", "f", "--strict", *HOLD_FOR_EVER)
    hasty = started(mine, "*", "f", "--strict", "--grace", "2s")
    failed = time.monotonic()
    fleet.change(*web("a", failing=["f"]), *web("d"))
    shows(hasty, only("abcd"))
    assert time.monotonic() - failed >= 2
    fleet.change(*web("b", state="drained"))
    shows(patient, only("ac"))
    fleet.change(*web("a"))
    shows(patient, only("acd"))
    assert ids(patient) == ["abc", "ac", "acd"] and "f is failing on a" in patient.log


def test_there_is_a_way_to_wait_for_real_values(mine, tmp_path):
    fleet = ChangingFleet(mine, [host("a", [])])
    command = [BIN / "consul-mine", "get", "*", "f", "--skip-empty", "--wait", "1m"]
    waiting = mine.start(Daemon(command, tmp_path / "wait", mine.env()))
    watch = mine.watch("*", "f", "--skip-empty")
    assert mine.query("get", "*", "f", "--skip-empty", "--wait", "1s").returncode == 1
    fleet.change(host("a", ["10.0.0.1"]))
    assert (waiting.process.wait(timeout=30), json.loads(waiting.out)) == (0, {"a": ["10.0.0.1"]})
    wait_for(lambda: answers(watch) == [{"a": ["10.0.0.1"]}])


def test_several_datacenters_are_followed_and_one_that_is_down_is_left_out_only_if_allowed(tmp_path):
    port = free_port()
    far_options = {"ports": {"serf_wan": free_port()}, "retry_join_wan": [f"127.0.0.1:{port}"]}
    with (
        Mine(tmp_path / "near", datacenter="near", ports={"serf_wan": port}) as near,
        Mine(tmp_path / "far", datacenter="far", **far_options) as far,
    ):
        wait_for(lambda: len(near.consul.call("GET", "catalog/datacenters")) == 2, 30)
        here, there = ChangingFleet(near, web("a", "b")), ChangingFleet(far, web("x"))
        whole = started(near, "*", "f", "--datacenter", "all", "--settle", "0")
        partial = started(
            near, "*", "f", "--datacenter", "near,far", "--allow-partial", "--grace", "1s", "--timeout", "3s"
        )
        there.change(*web("y"), *web("x", state="drained"))
        shows(whole, only("aby"))
        shows(partial, only("aby"))
        far.consul.kill()
        shows(partial, only("ab"))
        here.change(*web("c"))
        shows(partial, only("abc"))
        assert "y" in answers(whole)[-1] and "the datacenter far was left out" in partial.log
