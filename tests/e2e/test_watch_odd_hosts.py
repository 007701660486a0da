"""No single host, reader or crowd of watches stops a watch, or keeps an agent out."""

import json
import os
import subprocess

import pytest

from harness import BIN, Mine, free_port, host, wait_for
from harness.watching import ChangingFleet, answers, connections, ids, shows, started, web


def test_a_promoted_primary_displaces_the_one_that_was_stopped(mine):
    fleet = ChangingFleet(mine, [host("a", role="primary"), host("b", role="replica")])
    watch = started(mine, "-G", "role:primary", "f", "--grace", "1h")
    fleet.change({**host("a", role="primary"), "state": "stopped"})
    wait_for(lambda: "holding" in watch.log, 30)
    fleet.change(host("b", role="primary"))
    shows(watch, {"b": True})
    assert ids(watch) == ["a", "b"]


@pytest.mark.parametrize("way", ["drained", "evicted", "evicted once dead"])
def test_the_last_host_goes_unless_a_least_number_was_given(mine, way):
    fleet = ChangingFleet(mine, web("a"))
    watch = started(mine, "-G", "role:web", "f", "--grace", "0")
    careful = started(mine, "-G", "role:web", "f", "--min-hosts", "1")
    if way == "evicted once dead":
        fleet.change(*web("a", state="down"))
        wait_for(lambda: "keeping 1 lost host" in watch.log, 30)
        assert ids(watch) == ["a"]
    if way == "drained":
        fleet.change(*web("a", state="drained"))
    else:
        assert mine.query("evict", "a").returncode == 0
    shows(watch, {})
    wait_for(lambda: "fewer than --min-hosts 1" in careful.log, 30)
    assert ids(careful) == ["a"]


ODD = {
    "withheld": (["-G", "role:web"], {**host("odd"), "withheld_grains": ["role"]}),
    "runaway": (["-P", r"role:(web|(a*)*\2b)"], host("odd", role="a" * 60)),
}


@pytest.mark.parametrize("kind", ODD)
def test_a_host_that_cannot_be_judged_keeps_its_place_while_the_others_change(mine, kind):
    target, odd = ODD[kind]
    fleet = ChangingFleet(mine, web("a", "b", "c", "odd"))
    watch = started(mine, *target, "f")
    fleet.change(odd)
    wait_for(lambda: "keeps the place" in watch.log, 30)
    late = started(mine, *target, "f")
    fleet.change(*web("a", state="drained"), *web("b", state="down"), *web("d"))
    shows(watch, dict.fromkeys(["c", "d", "odd"], True))
    shows(late, dict.fromkeys("cd", True))
    assert [len([line for line in own.log.splitlines() if "odd" in line]) for own in (watch, late)] == [1, 1]
    fleet.change(*web("odd"))
    shows(late, dict.fromkeys(["c", "d", "odd"], True))


def test_an_id_in_two_datacenters_stops_no_other_host(tmp_path):
    port = free_port()
    far_options = {"ports": {"serf_wan": free_port()}, "retry_join_wan": [f"127.0.0.1:{port}"]}
    with (
        Mine(tmp_path / "near", datacenter="near", ports={"serf_wan": port}) as near,
        Mine(tmp_path / "far", datacenter="far", **far_options) as far,
    ):
        wait_for(lambda: len(near.consul.call("GET", "catalog/datacenters")) == 2, 30)
        here, there = ChangingFleet(near, [host("a", 1), host("b")]), ChangingFleet(far, [host("x")])
        watch = started(near, "*", "f", "--datacenter", "all")
        there.change(host("a", 2))
        wait_for(lambda: "two datacenters" in watch.log, 30)
        here.change({**host("b"), "state": "drained"}, host("c"))
        shows(watch, {"a": 1, "c": True, "x": True})
        here.change({**host("a", 1), "state": "stopped"})
        shows(watch, {"a": 2, "c": True, "x": True})
        assert watch.log.count("two datacenters") == 1


def test_a_crowd_of_watches_gives_up_waits_so_that_the_agent_gets_through(tmp_path):
    limit = 20
    with Mine(tmp_path, limits={"http_max_conns_per_client": limit}) as mine:
        mine.fleet(web(*"abcd"), "--ttl", "1h").kill()
        watches = [started(mine, "-G", "role:web", "f") for _ in range(10)]
        wait_for(lambda: any("no more connections" in watch.log for watch in watches), 60)
        wait_for(lambda: sum(map(connections, watches)) < limit, 60)
        agent = mine.agent("z", grains={"role": "web"}, wait=False).wait_until_published(60)
        assert agent.ask("send", "f", "1").returncode == 0
        wait_for(lambda: all("z" in answers(watch)[-1] for watch in watches), 60)


@pytest.mark.parametrize("stalled", ["stdout", "stderr"])
def test_sigterm_ends_a_watch_whose_reader_has_stalled(mine, stalled):
    fleet = ChangingFleet(mine, [host("a", "x" * 200_000), host("b", "")])
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(writer, b"x" * 4096)
    os.set_blocking(writer, True)
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, stalled: writer}
    command = [BIN / "consul-mine", "watch", "*", "f", "--skip-empty"]
    with subprocess.Popen(command, env=mine.env(), **streams) as watch:
        try:
            # Both start together, so by its second answer the stalled one has long had its first.
            control = started(mine, "*", "f", "--settle", "2s")
            fleet.change(host("a", 1))
            shows(control, {"a": 1, "b": ""})
            watch.terminate()
            assert watch.wait(timeout=30) == 0
        finally:
            watch.kill()
            os.close(reader)
            os.close(writer)


def test_a_new_value_among_many_is_not_paid_for_with_all_of_them(mine, relay):
    padding = "x" * 500
    names = [f"{role}{number}.example" for role in ("app", "db", "web") for number in range(250)]
    fleet = ChangingFleet(mine, [host(name, padding) for name in names], "--ttl", "1h")
    file = mine.folder / "answer.json"
    mine.watch("*", "f", "--output-file", file, "--consul-addr", relay.url)
    wait_for(file.exists, 60)
    whole, expected = relay.reply_bytes, dict.fromkeys(names, padding)

    def change(*hosts):
        relay.reset()
        fleet.change(*hosts)
        expected.update({line["id"]: line["mine"]["f"] for line in hosts})
        wait_for(lambda: json.loads(file.read_text()) == expected, 60)
        return relay.reply_bytes

    assert change(host("db7.example", 1)) < whole / 2
    change(host("web1.example", 2), host("wa", 3))
    # The newcomer may still cause a whole read.
    assert any(change(host("app0.example", value)) < whole / 2 for value in range(4, 8))
