"""What a query says of hosts that lack a value, are away or are coming back. Each test has its own prefix."""

import json
import time

import pytest

from harness import Daemon, Mine, Relay, host, run


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    with Mine(tmp_path_factory.mktemp("absence")) as started:
        yield started


class Part:
    """The mine under one prefix."""

    def __init__(self, mine, prefix):
        self.mine, self.prefix, self.env = mine, prefix, mine.env(CONSUL_MINE_PREFIX=prefix)

    def fleet(self, *hosts):
        """The keys outlast the test, and no publisher is left to repair what the test does to them."""
        self.mine.fleet(list(hosts), "--prefix", self.prefix, "--ttl", "10m").kill()

    def query(self, *words):
        return self.mine.query(*words, env=self.env)

    def answer(self, *words):
        done = self.query(*words)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def entry(self, key):
        return self.mine.consul.entries(f"{self.prefix}/{key}")[f"{self.prefix}/{key}"]

    def put(self, key, value, holder):
        """Write a key with the session of the host `holder`."""
        session = self.entry(f"hosts/{holder}")["Session"]
        path = f"kv/{self.prefix}/{key}?flags=1&acquire={session}"
        assert self.mine.consul.call("PUT", path, json.dumps(value).encode())

    def edit_record(self, host_id, **fields):
        self.put(f"hosts/{host_id}", json.loads(self.entry(f"hosts/{host_id}")["Value"]) | fields, host_id)


@pytest.fixture
def part(mine, request):
    return Part(mine, request.node.name)


def lacking(host_id, **more):
    return {**host(host_id, role="web"), "mine": {}, **more}


def test_require_all_names_each_host_that_lacks_a_function(part):
    both = {**host("web1", role="web"), "mine": {"f": 1, "g": []}}
    part.fleet(
        both, host("web2", 2, role="web"), lacking("web3", state="down"), lacking("web4", state="drained")
    )
    for target in (["-G", "role:web"], ["web*"], ["-C", "not G@role:db"], ["-L", "web1,web2"]):
        assert part.answer("get", *target, "f", "--require-all") == {"web1": 1, "web2": 2}
        done = part.query("get", *target, "f,g", "--require-all")
        assert (done.returncode, done.stdout) == (1, "")
        assert "1 of 2 matching host(s) lack g: web2" in done.stderr
    for words, message in [
        (["-G", "role:web", "f", "--include-down"], "lack f: web3, web4"),
        (["-L", "web1,web3,typo", "f"], "lack f: typo, web3"),
        (["web1", "g", "--skip-empty"], "lack g: web1"),
        (["web*", "nothing", "--min-hosts", "0"], "lack nothing: web1, web2"),
        (["db*", "f"], "no live host matches"),
    ]:
        done = run(
            "consul-mine", "get", *words, "--require-all", env={**part.env, "CONSUL_MINE_ERRORS": "json"}
        )
        failure = json.loads(done.stderr.splitlines()[-1])
        assert (done.returncode, failure["kind"]) == (1, "too_few")
        assert message in failure["message"]


def test_explain_tells_why_a_host_lacks_a_function(part):
    part.fleet(
        host("published"),
        lacking("never_published"),
        lacking("deleted", deleted=["f"]),
        lacking("pending"),
        lacking("failing", failing=["f"]),
        lacking("denied"),
        lacking("with_master", restricted=["f"]),
        {**host("held_back"), "unready_functions": ["f"]},
        {**host("unready"), "state": "unready"},
        {**host("down"), "state": "down"},
    )
    part.edit_record("pending", functions={"f": {}})
    part.edit_record("denied", functions={"f": {"failing_since": 1, "denied": True}})
    for state, words in [
        ("published", "is published"),
        ("never_published", "was never published"),
        ("deleted", "was deleted"),
        ("pending", "is pending"),
        ("failing", "has been failing since"),
        ("denied", "its token may not write it"),
        ("with_master", "stays with the Salt master"),
        ("held_back", "held back by a readiness check"),
    ]:
        done = part.query("explain", "*", state, "f")
        assert (done.returncode, words in done.stdout) == (int(state != "published"), True), done.stdout
        found = json.loads(part.query("explain", "*", state, "f", "--out", "json").stdout)
        assert found["function"]["state"] == state
    assert "held back by a readiness check" in part.query("explain", "*", "unready", "f").stdout
    done = part.query("explain", "*", "down", "f")
    assert (done.returncode, "down is down" in done.stdout) == (1, True)
    assert part.query("explain", "*", "down", "f", "--include-down").returncode == 0


def test_a_dead_host_is_known_with_no_setting_and_a_live_one_says_since_when(part):
    started = int(time.time())
    part.fleet(host("web1", 1, role="web"), {**host("web2", 2, role="web"), "state": "down"})
    assert part.answer("get", "-G", "role:web", "f") == {"web1": 1}
    assert part.answer("get", "-G", "role:web", "f", "--include-down") == {"web1": 1, "web2": 2}
    presence = part.answer("presence", "-G", "role:web")
    assert {name: it["state"] for name, it in presence.items()} == {"web1": "up", "web2": "down"}
    assert started <= presence["web1"]["since"] <= time.time()


def test_a_private_grain_exits_2_with_the_line_to_add(part):
    private = {"withheld_grains": ["owner"], "private_grains": ["owner"]}
    part.fleet({**host("web1", role="web"), **private}, host("web2", role="web", owner="ops"))
    for words in (
        ["get", "-G", "owner:ops", "f"],
        ["hosts", "-C", "not G@owner:dev"],
        ["hosts", "-P", "owner:o.*", "--include-down"],
        ["explain", "-G", "owner:ops", "web1"],
        ["get", "*", "f", "--out", "ansible", "--group-by", "owner"],
    ):
        done = part.query(*words)
        assert (done.returncode, done.stdout) == (2, ""), words
        assert "web1 keeps its grain `owner`" in done.stderr and "`public_grains: [owner]`" in done.stderr
    assert part.answer("hosts", "-G", "role:web") == ["web1", "web2"]
    assert "`public_grains: [owner]`" in part.query("grains", "*", "owner").stderr


def test_the_report_for_salt_says_what_only_the_master_knows(part):
    def report(*words):
        return part.answer("get", *words, "f", "--out", "report", "--for-salt", "--min-hosts", "0")

    assert report("*")["no_hosts"]
    part.fleet(
        {**host("known", 1, role="web"), "settled": False},
        lacking("deleted", settled=False, deleted=["f"]),
        lacking("settled"),
        lacking("unsettled", settled=False),
        lacking("restricted", restricted=["f"]),
        lacking("dead_unsettled", settled=False, state="down"),
        {**host("dead", 2, role="web"), "state": "down"},
        {**host("private", 3), "withheld_grains": ["role"], "private_grains": ["role"]},
        {**host("db", role="db"), "mine": {}, "settled": False},
    )
    assert report("-G", "role:web") == {
        "values": {"f": {"known": 1, "private": 3}},
        "restricted": {"f": ["restricted"]},
        "unsettled": {"f": ["unsettled"]},
        "undecided": ["private"],
        "away": {"f": {}},
        "no_hosts": False,
        "other_datacenters": [],
        "warnings": [],
    }
    with_down = report("-G", "role:web", "--include-down")
    assert with_down["away"] == {"f": {"dead": "down", "dead_unsettled": "down"}}
    assert with_down["unsettled"] == {"f": ["dead_unsettled", "unsettled"]}
    assert report("*")["unsettled"] == {"f": ["db", "unsettled"]}
    assert report("-C", "known or ( I@role:ldap and p* )")["undecided"] == ["private"]
    assert not report("nobody")["no_hosts"]


def test_a_query_waits_out_a_refill_or_exits_3(mine, part, tmp_path):
    part.fleet(host("web1", role="web"))
    part.put("returned/web1", {"cause": "wiped", "remembered": True}, "web1")
    waiting = mine.start(Daemon(["consul-mine", "hosts", "--timeout", "2m"], tmp_path / "waiting", part.env))
    for words in (
        ["get", "*", "f"],
        ["hosts", "-G", "role:db"],
        ["get", "web2", "f", "--include-down"],
        ["presence"],
    ):
        done = part.query(*words, "--min-hosts", "0", "--timeout", "2s")
        assert (done.returncode, done.stdout, "refilling" in done.stderr) == (3, "", True), done.stderr
    part.fleet(host("web2"))
    assert waiting.running
    mine.consul.call("DELETE", f"kv/{part.prefix}/returned/web1")
    assert waiting.process.wait(60) == 0
    assert json.loads(waiting.out) == ["web1", "web2"]


def test_a_host_that_changes_between_a_refused_read_and_its_repeat_comes_whole(mine, part):
    part.fleet(host("web1", "old"))
    with Relay(mine.consul) as relay:

        def change_before_the_repeat(request):
            if b"data/f/web1" in request.body and b"data/g/web1" not in request.body:
                part.put("data/f/web1", "new", "web1")
                part.put("data/g/web1", "new", "web1")

        relay.interfere = change_before_the_repeat
        answer = part.answer("get", "web1", "f,g", "--consul-addr", relay.url)
    assert answer == {"f": {"web1": "new"}, "g": {"web1": "new"}}


def test_a_host_in_the_middle_of_a_large_change_is_waited_for(mine, part):
    part.fleet({**host("web1", role="a"), "mine": {"f": "a", "g": "a"}}, host("web2", "a", role="a"))
    part.edit_record("web1", partial="changing")
    part.put("unindexed/web1", None, "web1")
    part.put("data/f/web1", "b", "web1")
    done = part.query("get", "-G", "role:a", "f", "--timeout", "1m")
    assert json.loads(done.stdout) == {"web2": "a"}
    assert "web1 was left out: its agent stopped in the middle of a change" in done.stderr
    done = part.query("get", "-G", "role:a", "f", "--timeout", "1m", "--require-all")
    assert (done.returncode, "lack f: web1" in done.stderr) == (1, True), done.stderr

    with Relay(mine.consul) as relay:

        def finish_once_it_was_seen(_):
            if sum(b"hosts/web1" in request.body for request in list(relay.requests)) == 2:
                part.put("data/g/web1", "b", "web1")
                part.edit_record("web1", partial=None)

        relay.interfere = finish_once_it_was_seen
        assert part.answer("get", "*", "f,g", "--consul-addr", relay.url) == {
            "f": {"web1": "b", "web2": "a"},
            "g": {"web1": "b"},
        }


def test_one_odd_host_costs_no_other_its_place(part):
    wide = host("wide", **{f"g{number}": 1 for number in range(40_000)})
    part.fleet(host("odd", name="a" * 80), wide, *(host(f"web{n}", name="aab") for n in range(3)))
    words = ["get", "-P", r"name:(a*)*\1b", "f"]
    done = part.query(*words, "--timeout", "1m")
    assert list(json.loads(done.stdout)) == ["web0", "web1", "web2"]
    assert "odd cannot be matched" in done.stderr
    assert part.query(*words, "--timeout", "1m", "--require-all").returncode == 2

    done = part.query("grains", "*", "--out", "table", "--timeout", "1m")
    assert done.stdout.splitlines()[0].split() == ["ID", "id", "name"]
    assert "wide has too many grains for a table" in done.stderr
