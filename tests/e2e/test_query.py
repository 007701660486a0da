"""The query program's answers, forms and exit codes."""

import json
import os
import signal
import subprocess
import unicodedata

import pytest
import yaml

from harness import BIN, free_port, host

FLEET = [
    {
        "id": "web2",
        "grains": {"cloud": {"zone": "b"}},
        "mine": {"f": ["10.0.0.2", "::2"], "g": {"z": 1, "a": 2**70}},
    },
    {"id": "web1", "grains": {"cloud": {"zone": "a"}, "os": "Debian"}, "mine": {"f": ["10.0.0.1"]}},
]


def unrepaired(mine, hosts):
    """Publish hosts, and leave no publisher that would repair what a test does to their keys."""
    mine.fleet(hosts, "--ttl", "10m").kill()


def test_shapes_and_forms(mine):
    mine.fleet(FLEET)
    addresses = {"web1": ["10.0.0.1"], "web2": ["10.0.0.2", "::2"]}
    both = {"f": addresses, "g": {"web2": {"z": 1, "a": 2**70}}}
    assert mine.query("get", "*", "g,f").stdout == json.dumps(both, indent=2) + "\n"
    assert mine.get("*", "f,f") == addresses
    assert mine.get("*", "f,nothing") == {"f": addresses}
    assert mine.grains("web1") == {"web1": FLEET[1]["grains"]}
    assert mine.grains("-G", "cloud:zone:?", "os", "cloud:zone") == {
        "web1": {"cloud:zone": "a", "os": "Debian"},
        "web2": {"cloud:zone": "b"},
    }
    assert yaml.safe_load(mine.query("--out", "yaml", "get", "*", "f,g").stdout) == both
    assert mine.query("get", "*", "f", "--out", "lines").stdout == "10.0.0.1\n10.0.0.2\n::2\n"
    assert mine.query("hosts", "--out", "lines").stdout == "web1\nweb2\n"
    assert (
        mine.query("get", "*", "f", "--out", "table").stdout
        == "ID    f\nweb1  10.0.0.1\nweb2  10.0.0.2, ::2\n"
    )
    for form in ["json", "yaml", "txt", "table", "report"]:
        text = mine.query("get", "web2", "g", "--out", form).stdout
        assert text.index("z") < text.index(str(2**70)), "the keys inside a value keep their order"


def test_public_keys_are_plain_json_under_the_prefix(mine):
    mine.fleet([host("a/..ü", [1])], "--prefix", "team/mine")
    entries = mine.consul.entries("team/")
    assert entries["team/mine/data/f/a=2F.=2E=C3=BC"]["Value"] == b"[1]"
    assert json.loads(entries["team/mine/grains/a=2F.=2E=C3=BC"]["Value"]) == {"id": "a/..ü"}
    assert (mine.hosts(), mine.hosts("--prefix", "team/mine")) == ([], ["a/..ü"])


def test_too_few_hosts_exit_1_and_say_what_came_up_short(mine):
    mine.fleet([*FLEET, {**host("web9"), "mine": {"release": 1}, "state": "stopped"}])
    for words, hint in [
        (["get", "web*", "release"], "but 1 that are drained, unready, stopped or down do"),
        (["get", "-C", "role:web and web1", "f"], "a grain needs G@"),
        (["get", "db*", "f"], "no live host matches the target. `consul-mine hosts` lists"),
        (["get", "role:web", "f"], "a grain needs -G"),
        (
            ["get", "web*", "ff"],
            "2 live host(s) match the target, but none publishes ff. The nearest name that they publish is f",
        ),
        (["get", "web*", "g", "--min-hosts", "2"], "not all have a value for g"),
        (["hosts", "--min-hosts", "3"], "found 2 host(s), fewer than --min-hosts 3"),
    ]:
        done = mine.query(*words)
        assert (done.returncode, done.stdout) == (1, "")
        assert hint in done.stderr
    assert mine.query("get", "db*", "f", "--min-hosts", "0").stdout == "{}\n"


def test_bad_usage_exits_2(mine, tmp_path):
    (tmp_path / "query.yaml").write_text("prefix: mine\nnodegroup: {}\n")
    for words, cause in [
        (["hosts", "--config", tmp_path / "query.yaml"], "query.yaml:2"),
        (["hosts", "--config", tmp_path / "missing"], "missing"),
        (["hosts", "--timeout", "soon"], "no length of time"),
        (["hosts", "-G", "-E", "x"], "cannot be used with"),
        (["hosts", "-G"], "no target"),
        (["hosts", "--consul-addr", "ftp://x"], "bad Consul address"),
        (["hosts", "--token-file", tmp_path / "none"], "token file"),
        (["hosts", "--out", "prometheus"], "--port"),
        (["get", "*", ""], "is empty"),
    ]:
        done = mine.query(*words)
        assert (done.returncode, done.stdout) == (2, ""), words
        assert cause in done.stderr


def test_no_consul_and_a_frozen_one_exit_3(mine):
    mine.consul.signal(signal.SIGSTOP)
    for words, cause in [
        (["--consul-addr", f"127.0.0.1:{free_port()}"], "Connection refused"),
        (["--timeout", "500ms"], "did not answer within 500ms"),
    ]:
        done = mine.query("get", "*", "f", "--min-hosts", "0", *words)
        assert (done.returncode, done.stdout) == (3, "")
        assert cause in done.stderr


@pytest.mark.parametrize(
    "reply", [(200, {}, b"<html>"), (200, {}, b"{}"), (404, {}, b""), (500, {}, b"\x1b[2J")]
)
def test_a_server_that_is_not_consul_never_gives_an_empty_answer(mine, relay, reply):
    relay.interfere = lambda request: reply
    for target in ["*", "G@role:web", "G@cpu_flags:x"]:
        done = mine.query(
            "hosts", "-C", target, "--min-hosts", "0", "--timeout", "1", "--consul-addr", relay.url
        )
        assert (done.returncode, done.stdout) == (3, "")
        assert "\x1b" not in done.stderr


def test_a_rate_limit_is_waited_out(mine, relay):
    mine.fleet([host("a")])
    relay.interfere = lambda request: (429, {}, b"slow down") if len(relay.requests) < 4 else None
    assert mine.hosts("--consul-addr", relay.url) == ["a"]


@pytest.mark.parametrize("words", [["hosts"], ["watch", "*", "f"], ["--help"]])
def test_a_closed_pipe_is_quiet(mine, words):
    mine.fleet([host("a")])
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [BIN / "consul-mine", *words], env=mine.env(), stdout=writer, stderr=subprocess.PIPE, timeout=30
    )
    assert (done.returncode, done.stderr) == (0, b"")


def test_keys_with_no_session_are_nobodys(mine):
    mine.fleet([host("live", role="web")])
    for key in ["data/f/ghost", "grains/ghost", "hosts/ghost", "index/role/web/ghost", "index/role/db/live"]:
        mine.consul.call("PUT", f"kv/mine/{key}", b"{}")
    for target in ["*", "G@role:web", "not G@role:db", "not G@cpu_flags:x"]:
        assert list(mine.get("-C", target, "f")) == mine.hosts("-C", target) == ["live"]


def test_a_corrupt_value_costs_only_its_host(mine):
    unrepaired(mine, [host(name) for name in "abcd"])
    for key, junk in [("data/f/a", b"{oops"), ("data/f/b", b"[" * 100_000), ("grains/c", b"\xff")]:
        mine.consul.call("PUT", f"kv/mine/{key}", junk)
    done = mine.query("get", "-G", "id:*", "f")
    assert (done.returncode, json.loads(done.stdout)) == (0, {"d": True})
    assert all(f"mine/{key} was left out" in done.stderr for key in ["data/f/a", "data/f/b", "grains/c"])


def test_a_newer_format_is_reported_and_its_index_is_not_trusted(mine):
    unrepaired(mine, [host("new", role="db"), host("old", role="web")])
    session = mine.consul.entries()["mine/hosts/new"]["Session"]
    for key, value in [("hosts/new", b'{"format":2}'), ("index/role/web/new", b""), ("data/f/new", b"1")]:
        mine.consul.call("PUT", f"kv/mine/{key}?acquire={session}&flags=2", value)
    done = mine.query("get", "-G", "role:web", "f")
    assert json.loads(done.stdout) == {"old": True}
    for words in (["get", "*", "f"], ["hosts", "--out", "table"]):
        assert "format 2, newer than" in mine.query(*words).stderr


def test_another_hosts_text_stays_text(mine):
    nasty = "\x1b[2J\x9b\x7f\u2028\u202e\r\n- a: {{ b }} # \"'"
    mine.fleet(
        [{"id": nasty, "grains": {nasty: nasty}, "mine": {"f": {nasty: [nasty, "yes", "1:30"]}, "\x1b": 1}}]
    )
    commands = [["get", "*", "f"], ["hosts"], ["grains", "*"], ["functions"], ["get", "*", "typo"]]
    for words in [*commands, ["explain", "*", nasty], ["doctor"]]:
        for form in ["json", "yaml", "table", "lines"]:
            done = subprocess.run(
                [BIN / "consul-mine", *words, "--out", form], env=mine.env(), capture_output=True
            )
            text = (done.stdout + done.stderr).decode()
            assert {c for c in text if unicodedata.category(c) in ("Cc", "Cf", "Zl")} == {"\n"}, (words, form)
    assert yaml.safe_load(mine.query("get", "*", "f", "--out", "yaml").stdout) == mine.get("*", "f")
    assert mine.query("hosts", "--out", "lines").stdout.count("\n") == 1


def test_a_deny_that_a_wildcard_could_reach_changes_no_answer(guarded):
    guarded.fleet([host("web1", role="web"), host("db1", role="db")], "--ttl", "10m")
    rules = 'key_prefix "mine/" { policy = "read" } key_prefix "mine/index/role/db/" { policy = "deny" }'
    env = guarded.env(CONSUL_HTTP_TOKEN=guarded.consul.new_token(rules))
    for target, expected in [("not G@role:d*", "web1"), ("G@role:d?", "db1"), ("not P@role:d.", "web1")]:
        assert json.loads(guarded.query("hosts", "-C", target, env=env).stdout) == [expected]

    policy = guarded.consul.call("PUT", "acl/policy", {"Name": "anybody", "Rules": rules})
    anonymous = "acl/token/00000000-0000-0000-0000-000000000002"
    guarded.consul.call("PUT", anonymous, {"Policies": [{"ID": policy["ID"]}]})
    done = guarded.query("hosts", "-C", "not G@role:d*", env=guarded.env(CONSUL_HTTP_TOKEN=""))
    assert json.loads(done.stdout) == ["web1"]


def test_an_empty_list_is_no_line_and_so_no_host(mine):
    mine.fleet([host("a", [])])
    done = mine.query("get", "*", "f", "--out", "lines")
    assert (done.returncode, "empty list" in done.stderr) == (1, True)


def test_a_key_that_our_json_library_reserves_costs_only_its_host(mine):
    unrepaired(mine, [host("a"), host("b")])
    mine.consul.call("PUT", "kv/mine/grains/a", b'{"$serde_json::private::Number": "x"}')
    assert list(mine.grains("*")) == ["b"]
