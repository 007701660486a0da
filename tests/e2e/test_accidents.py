"""Consul's routine and its accidents, one of each kind. The publisher's simulation has the variants."""

import json
import shutil
import signal
import time

from harness import TOOLS, Agent, Consul, holds_for, host, run, wait_for
from harness.agents import status
from harness.asking import Reader
from harness.watching import ChangingFleet

FLEET = [host(f"h{n:02}", role="db" if n % 10 == 0 else "web") for n in range(100)]
EVERYONE, DATABASES = ["get", "*", "f"], ["get", "-G", "role:db", "f"]
MANY_FUNCTIONS = [f"f{n}" for n in range(30)]


def tenures(mine):
    """These stay the same only if no key went away, even for a moment."""
    return {key: (entry["Session"], entry["CreateIndex"]) for key, entry in mine.consul.entries().items()}


def returned(mine):
    return mine.consul.entries("mine/returned/")


def wait_until_all_are_back(mine):
    wait_for(lambda: len(mine.consul.entries("mine/hosts/")) == len(FLEET), 60, "every host", every=0.2)


def sizes(reader, since=0):
    return [{len(answer) for answer in reader.answers(words, since)} for words in (EVERYONE, DATABASES)]


def test_a_client_that_leaves_or_restarts_costs_its_host_nothing(mine):
    join = [f"127.0.0.1:{mine.consul.ports['serf_lan']}"]
    client = mine.start(Consul(mine.folder / "client", server=False, node_name="client", retry_join=join))
    agent = mine.agent("web1", env=mine.env(CONSUL_HTTP_ADDR=client.url), ttl="1m")
    before = tenures(mine)
    ordinary = client.call("PUT", "session/create", {"TTL": "10m"})["ID"]

    with Reader(mine, ["get", "*", "test.ping"]) as reader:
        assert run(TOOLS / "bin/consul", "leave", f"-http-addr={client.url}").returncode == 0
        client.process.wait(timeout=30)
        wait_for(lambda: ordinary not in mine.consul.sessions(), 60, "the client's own sessions to end")
        client.start()
        wait_for(lambda: agent.ask("send", "release", "1").returncode == 0, 60)

    assert [read for read in reader.reads if read.answer != {"web1": True}] == []
    assert before.items() <= tenures(mine).items()


def test_hosts_share_one_node_and_put_it_back(mine):
    mine.fleet(FLEET[:3], "--ttl", "10m")
    mine.fleet(FLEET[3:6]).stop()
    before = mine.consul.entries("mine/data/")
    assert [node["Node"] for node in mine.consul.call("GET", "catalog/nodes")] == ["consul-mine", "server"]

    mine.consul.call("PUT", "catalog/deregister", {"Node": "consul-mine"})
    wait_for(lambda: mine.consul.entries("mine/data/").keys() == before.keys(), 30)
    assert {session["Node"] for session in mine.consul.sessions().values()} == {"consul-mine"}


def test_no_answer_is_short_after_a_wipe(mine):
    mine.fleet(FLEET)
    with Reader(mine, EVERYONE, DATABASES) as reader:
        mine.consul.wipe()
        wait_until_all_are_back(mine)
    assert sizes(reader) == [{100}, {10}]
    assert returned(mine) == {}


def test_no_answer_is_short_once_hosts_return_from_a_pause_of_the_server(mine):
    fleet = mine.fleet(FLEET, "--ttl", "10s")
    sessions = mine.consul.sessions().keys()
    with Reader(mine, EVERYONE, DATABASES) as reader:
        # The fleet pauses too. Otherwise chance decides whether the renewals or the timers come first.
        for daemon in (fleet, mine.consul):
            daemon.signal(signal.SIGSTOP)
        time.sleep(2 * 10 + 1)
        mine.consul.signal(signal.SIGCONT)
        wait_for(lambda: sessions - mine.consul.sessions().keys(), 30, "the first expiry")
        fleet.signal(signal.SIGCONT)
        wait_for(lambda: len(returned(mine)) > 3, 30, "more hosts to return than could by chance", every=0.02)
        shown = time.monotonic()
        wait_until_all_are_back(mine)
    assert sizes(reader, since=shown) == [{100}, {10}]


def test_a_restore_is_repaired_with_no_renewal_and_no_read_back_due(mine):
    fleet = ChangingFleet(mine, FLEET, "--ttl", "1h")
    snapshot = mine.consul.call("GET", "snapshot", raw=True)
    # A new value alone leaves a host's record as it is.
    fleet.change(
        {**FLEET[0], "state": "drained"},
        host("h01", role="db"),
        *({**line, "mine": {"f": "new"}} for line in FLEET[2:]),
    )
    right = [mine.query(*words).stdout for words in (EVERYONE, DATABASES)]

    mine.consul.call("PUT", "snapshot", snapshot, raw=True)
    wait_for(lambda: [mine.query(*words).stdout for words in (EVERYONE, DATABASES)] == right, 15)
    assert fleet.stop() == 0
    assert "sessions lost: 0" in fleet.log


def test_a_host_that_changes_often_keeps_to_one_wait(mine, relay):
    """Consul counts a wait that was given up against its limit of connections."""
    fleet = ChangingFleet(mine, [host("web1", 0)], "--consul-addr", relay.url)
    for value in range(1, 31):
        fleet.change(host("web1", value))
    assert sum("/kv/mine/hosts/web1" in request.path for request in relay.requests) < 10


def test_an_eviction_outlasts_a_restore_until_it_is_lifted(mine):
    agent = mine.agent("web1", ttl="1m")
    snapshot = mine.consul.call("GET", "snapshot", raw=True)
    assert mine.query("evict", "web1").returncode == 0
    wait_for(lambda: "evicted" in agent.ask("status").stdout and not mine.consul.sessions())
    holds_for(3, lambda: list(mine.consul.entries()) == ["mine/evicted/web1"])

    mine.consul.call("PUT", "snapshot", snapshot, raw=True)
    wait_for(lambda: list(mine.consul.entries()) == ["mine/evicted/web1"] and not mine.consul.sessions(), 30)
    assert mine.hosts("--include-down") == []

    assert mine.query("evict", "--lift", "web1").returncode == 0
    agent.wait_until_published()
    assert mine.hosts() == ["web1"]


def test_a_host_that_is_drained_over_and_over_never_leaves_the_answers_that_include_it(mine):
    line = host("web1", role="web")
    fleet = ChangingFleet(mine, [line], "--ttl", "10m")
    questions = [["get", "--include-down", *target, "f"] for target in (["*"], ["-G", "role:web"])]
    with Reader(mine, *questions, pause=0) as reader:
        while len(reader.reads) < 60:
            fleet.change({**line, "state": "drained"}, line)
    assert [read for read in reader.reads if read.answer != {"web1": True}] == []


def test_a_host_that_dies_and_returns_has_all_its_functions_or_none(mine):
    steady, mortal = (
        {**host(name, role="web"), "mine": dict.fromkeys(MANY_FUNCTIONS, 1)} for name in ["steady", "mortal"]
    )
    fleet = ChangingFleet(mine, [steady], "--ttl", "10m")
    names = ",".join(MANY_FUNCTIONS)
    with Reader(mine, ["get", "*", names], ["get", "-G", "role:web", names], pause=0) as reader:
        while len(reader.reads) < 40:
            fleet.change(mortal, {**mortal, "state": "down"})
        fleet.change(mortal)
    whole = [
        {name: dict.fromkeys(ids, 1) for name in MANY_FUNCTIONS} for ids in [["steady"], ["mortal", "steady"]]
    ]
    assert [read for read in reader.reads if read.answer not in whole] == []


def test_a_change_of_role_too_large_for_one_transaction_never_shows_half(mine):
    def in_role(role):
        tags = [f"{role}{n}" for n in range(40)]
        return {**host("flip", role=role, tags=tags), "mine": dict.fromkeys(MANY_FUNCTIONS, role)}

    fleet = ChangingFleet(mine, [in_role("a")], "--ttl", "10m")
    first_and_last = [min(MANY_FUNCTIONS), max(MANY_FUNCTIONS)]
    question = ["get", "-G", "role:a", ",".join(first_and_last), "--min-hosts", "0"]
    with Reader(mine, question, [*question, "--include-down"], pause=0) as reader:
        while len(reader.reads) < 40:
            fleet.change(in_role("b"), in_role("a"))
    right = [{}, {name: {"flip": "a"} for name in first_and_last}]
    assert [read for read in reader.reads if read.answer not in right] == []


def test_one_of_a_machine_and_its_clone_keeps_the_id_and_the_other_says_so(mine, tmp_path):
    original = mine.agent("web1", grains={"role": "original"})
    clone = Agent(tmp_path / "clone", "web1", mine.env(), grains={"role": "clone"})
    clone.state_dir.mkdir(mode=0o700)
    for file in original.state_dir.glob("*.json"):
        shutil.copy(file, clone.state_dir)
    mine.start(clone)

    wait_for(lambda: "held by another" in clone.ask("status").stdout, 60)
    original.wait_until_published()
    assert (clone.ask("status").returncode, status(clone)["published"]) == (1, False)
    assert clone.stop() == 0
    assert json.loads(mine.query("grains", "*", "role").stdout) == {"web1": {"role": "original"}}
    assert list(mine.consul.entries("mine/index/role/")) == ["mine/index/role/original/web1"]
