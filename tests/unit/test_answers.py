"""What `mine.get` asks the program and the master, and what it makes of their answers."""

import json
import shutil
import time
from dataclasses import dataclass, field

import pytest

from consul_mine_salt import programs, stock
from consul_mine_salt.errors import MineError, ProgramFailed
from consul_mine_salt.reading import calls, query, read
from consul_mine_salt.reading.absence import is_certificate
from consul_mine_salt.reading.calls import Call, Record
from harness import ROOT

PEM = "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n"


@dataclass
class World:
    """Stands for the program and the master. Every host matches, and has the same value for each function."""

    consul: dict = field(default_factory=dict)
    salt: dict = field(default_factory=dict)
    away: dict = field(default_factory=dict)
    restricted: list = field(default_factory=list)
    unsettled: list = field(default_factory=list)
    more: dict = field(default_factory=dict)
    elsewhere: dict = field(default_factory=dict)
    runs: list = field(default_factory=list)
    trips: list = field(default_factory=list)

    def run(self, node, program, subcommand, arguments, stdin="", **_):
        if subcommand == "hosts":
            return "[]"
        ordinary = ("--out", "--tgt-type", "--min-hosts", "--for-salt")
        flags = [word for word in arguments[: arguments.index("--")] if not word.startswith(ordinary)]
        self.runs.append(flags)
        away = self.away if "--include-down" in flags else {}
        hidden = self.away.keys() - away.keys()
        values = self.elsewhere if "--datacenter=dc2" in flags else self.consul
        parts = {
            "values": {host: value for host, value in values.items() if host not in hidden},
            "restricted": [host for host in self.restricted if host not in hidden],
            "unsettled": [host for host in self.unsettled if host not in hidden],
            "away": away,
        }
        report = {key: dict.fromkeys(arguments[-1].split(","), part) for key, part in parts.items()}
        return json.dumps({**report, "warnings": [], **self.more})

    def ask_master(self, node, question, reason):
        self.trips.append(question.tgt)
        return dict.fromkeys(question.functions, self.salt)


@pytest.fixture
def world(monkeypatch):
    world = World()
    monkeypatch.setattr(query, "run", lambda *args, **kwargs: world.run(*args, **kwargs))
    monkeypatch.setattr(programs, "run", world.run)
    monkeypatch.setattr(stock, "ask_master", world.ask_master)
    return world


@pytest.fixture
def get(make_node):
    def get(fun="f", options=(), **arguments):
        return read.get(make_node(consul_mine=dict(options)), "*", fun, "glob", **arguments)

    return get


def test_a_settled_fleet_takes_one_run_and_no_trip_to_the_master(world, get):
    world.consul, world.away = {"a": 1, "b": 2}, {"b": "down"}
    assert get("f,g") == {"f": {"a": 1}, "g": {"a": 1}}
    assert (world.runs, world.trips) == ([[]], [])


def test_the_master_fills_in_only_for_the_hosts_that_consul_leaves_open(world, get):
    world.consul = {"final": 1, "guessed": "default", "inexact": {"443": 1}}
    world.unsettled, world.restricted = ["guessed", "sent", "dead"], ["inexact", "refused"]
    world.salt = {"final": "old", "sent": 2, "inexact": {443: 1}, "dead": 3, "evicted": 4}
    world.away = {"dead": "down"}
    assert list(get().items()) == [("final", 1), ("inexact", {443: 1}), ("sent", 2)]
    assert world.trips == [["guessed", "inexact", "refused", "sent"]]


def test_the_master_decides_only_the_matches_that_consul_cannot(world, get):
    world.consul, world.more = {"sure": 1, "yes": 2, "no": 3}, {"undecided": ["yes", "no"]}
    world.salt = {"yes": "old", "dead": "old"}
    assert get() == {"sure": 1, "yes": 2}


@pytest.mark.parametrize("state", ["down", "stopped", "unready", "pending"])
def test_absence_never_empties_an_answer(world, get, state):
    world.consul, world.away = {"a b": 1, "c": 2}, {"a b": state, "c": "drained"}
    with pytest.raises(MineError, match=rf"is up: a b \({state}\)\. ") as raised:
        get()
    assert ("consul-mine forget 'a b'" in str(raised.value)) == (state in ("down", "stopped"))
    assert get(min_hosts=0) == get("test.ping") == {}
    assert get(options={"live_only": [{"fun": "f", "min_hosts": 0}]}) == {}


def test_a_drain_may_empty_an_answer(world, get):
    world.consul, world.away = {"a": 1}, {"a": "drained"}
    assert get() == {}


def test_the_reader_itself_does_not_hide_that_its_peers_are_down(world, get):
    world.consul, world.away = {"web1": 1, "web2": 2}, {"web2": "down"}
    with pytest.raises(MineError, match="web2"):
        get(exclude_minion=True)


def test_a_mine_with_no_host_fails(world, get):
    world.more = {"no_hosts": True}
    with pytest.raises(MineError, match="no host at all"):
        get()
    assert get(min_hosts=0) == {}


def test_the_first_host_to_return_does_not_pass_for_the_answer(world, get):
    world.consul, world.away = {"a": 1, "b": 2}, {"a": "down", "b": "down"}
    run = world.run

    def run_and_let_one_return(*args, **kwargs):
        report = run(*args, **kwargs)
        world.away.pop("a", None)
        return report

    world.run = run_and_let_one_return
    with pytest.raises(MineError, match=r"a \(returning\), b \(down\)"):
        get()


def test_certificates_outlast_their_host_and_then_take_one_run(world, get):
    world.consul, world.away = {"a": PEM, "b": {"ca.crt": PEM}}, {"b": "down"}
    assert get() == world.consul
    world.runs.clear()
    assert (get(), world.runs) == (world.consul, [["--include-down"]])
    assert get(include_down=False) == get(options={"live_only": [{"fun": "f"}]}) == {"a": PEM}


def test_one_hosts_certificate_keeps_no_other_host_in_the_answer(world, get):
    world.consul, world.away = {"a": PEM, "b": "10.0.0.2"}, {"b": "down"}
    assert get() == get() == {"a": PEM}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (PEM.encode(), True),
        ({"rsa.pub": "ssh-rsa AAAA root@a", "dsa.pub": ""}, True),
        ({"rsa.pub": "ssh-rsa AAAA root@a", "rsa": "-----BEGIN RSA PRIVATE KEY-----"}, True),
        (["host ecdsa-sha2-nistp256 AAAA"], True),
        ("-----BEGIN PGP PUBLIC KEY BLOCK-----", True),
        ("-----BEGIN RSA PRIVATE KEY-----", False),
        ({"id": "web1", "key": "ssh-ed25519 AAAA"}, False),
        ({}, False),
        (7, False),
    ],
)
def test_what_counts_as_a_certificate(value, expected):
    assert is_certificate(value) is expected


def test_rules_apply_to_each_function_and_the_arguments_beat_them(world, get):
    world.consul, world.away = {"a": 1, "b": 2}, {"b": "down"}
    options = {"include_down": [{"fun": "all"}], "live_only": [{"fun": "two", "min_hosts": 2}]}
    assert get("f,all", options) == {"f": {"a": 1}, "all": world.consul}
    assert get("two", options, include_down="True") == world.consul
    assert get("two", options, min_hosts=1) == {"a": 1}
    with pytest.raises(MineError, match="1 matching host.* two, and min_hosts is 2"):
        get("two", options)


def test_arguments_become_flags_and_beat_the_options(world, get):
    world.consul, options = {"a": 1}, {"datacenter": ["a", "b"], "allow_partial": True}
    get("f", options)
    get("f", options, datacenter="all", allow_partial=False, strict=True, stale="5m")
    assert world.runs == [
        ["--datacenter=a,b", "--allow-partial=true"],
        ["--datacenter=all", "--allow-partial=false", "--stale=300000ms", "--strict"],
    ]


def test_a_minion_in_a_datacenter_that_was_not_read_fails_the_call(world, get):
    world.consul, world.elsewhere, world.more = {"a": 1}, {"a": 0, "b": 2}, {"other_datacenters": ["dc2"]}
    world.salt = {"a": 1}
    assert get() == {"a": 1}, "b is another master's"
    world.salt["b"] = 2
    with pytest.raises(MineError, match="b matches.*consul_mine:datacenter"):
        get()


def test_an_empty_value_does_not_count_when_it_is_skipped(world, get):
    world.consul = {"a": [], "b": [2]}
    with pytest.raises(MineError, match="1 matching host"):
        get(min_hosts=2, skip_empty=True)


def test_waiting_goes_through_an_outage_and_leaves_the_blocking_to_the_program(world, get):
    world.consul, run = {"a": 1}, world.run

    def fail_once(*_, **__):
        world.run = run
        raise ProgramFailed("no leader", "unavailable")

    world.run = fail_once
    assert get(wait="1m") == {"a": 1}
    assert world.runs == [["--wait=10000ms"], []]


def test_the_record_has_each_distinct_call_and_no_value(world, get, make_node, tmp_path):
    world.consul = {"a": "hidden"}
    get("f,g")
    get("f")
    read.from_stock(make_node(), lambda: {"a": PEM}, ["b", "a"], "ca", "list", None, None, False)
    record, ca = Record(make_node()), Call("a,b", "list", "ca", False)
    assert record.calls() == [Call("*", "glob", "f"), Call("*", "glob", "g"), ca]
    assert record.is_for_certificates(ca) and not record.overflowed
    text = (tmp_path / calls.FILE).read_text()
    assert "hidden" not in text and "CERTIFICATE" not in text


def test_a_stored_record_opens_and_drops_calls_after_a_month(make_node, tmp_path, monkeypatch):
    shutil.copy(ROOT / "tests/fixtures/calls-1.json", tmp_path / calls.FILE)
    monkeypatch.setattr(time, "time", lambda: 1798588800 + 20 * 86400)
    assert Record(make_node()).calls() == [Call("role:zk", "grain", "ip"), Call("*", "glob", "ca", False)]
    Record(make_node()).note({Call("role:zk", "grain", "ip"): None})
    monkeypatch.setattr(time, "time", lambda: 1798588800 + 40 * 86400)
    assert Record(make_node()).calls() == [Call("role:zk", "grain", "ip")]


def test_a_record_that_is_full_or_damaged_says_so(make_node, tmp_path):
    Record(make_node()).note({Call(str(n) * 50_000, "list", "f"): None for n in range(4)})
    record = Record(make_node())
    assert record.overflowed and len(record.calls()) == 2
    (tmp_path / calls.FILE).write_text("{")
    assert Record(make_node()).overflowed


def test_a_record_that_cannot_be_written_fails_no_call(world, make_node, tmp_path, caplog):
    world.consul = {"a": 1}
    assert read.get(make_node(cachedir=str(tmp_path / "missing")), "*", "f", "glob") == {"a": 1}
    assert "check will not know of this mine.get" in caplog.text
