"""`explain`, `functions`, `doctor` and the table of hosts."""

import json
import re
import signal

from harness import free_port, host, wait_for


def test_explain_shows_each_term_and_the_verdict(mine):
    mine.fleet([host("web1", role="web", cloud={"zone": "ams-1"})])
    done = mine.query("explain", "-C", "web* and G@cloud:zone:fra-* and not G@env:dev", "web1")
    assert done.returncode == 1
    assert done.stdout == (
        "TERM                MATCH  HOST'S VALUE\n"
        "web*                yes    id = web1\n"
        "G@cloud:zone:fra-*  no     cloud:zone = ams-1\n"
        "G@env:dev           no     env is not set\n"
        "\nweb1 does not match the target\n"
    )
    matched = mine.query("explain", "-G", "role:web", "web1", "--out", "json")
    assert (matched.returncode, json.loads(matched.stdout)["terms"][0]["value"]) == (0, "web")
    gone = mine.query("explain", "*", "web2")
    assert (gone.returncode, "web2 is not alive" in gone.stdout) == (1, True)


def test_explain_does_not_call_a_host_dead_for_its_grains(mine):
    mine.fleet([host("corrupt"), host("missing")], "--ttl", "10m").kill()
    mine.consul.call("PUT", "kv/mine/grains/corrupt", b"{oops")
    mine.consul.call("DELETE", "kv/mine/grains/missing")
    for name in ["corrupt", "missing"]:
        done = mine.query("explain", "*", name)
        assert (done.returncode, done.stdout) == (1, "")
        assert f"{name} is alive, but its grains are missing or corrupt" in done.stderr


def test_explain_tells_a_dead_host_from_one_whose_token_was_revoked(guarded):
    guarded.fleet([{**host(name), "state": "down"} for name in ("dead", "revoked")])

    def has_token(name, env=None):
        return json.loads(guarded.query("explain", "*", name, "--out", "json", env=env).stdout).get(
            "has_token"
        )

    assert has_token("revoked") is None, "no host has a token of its own"
    guarded.query("grant", input=json.dumps({"hosts": {"dead": {}, "revoked": {}}}), check=True)
    guarded.query("revoke", "revoked", check=True)
    assert (has_token("dead"), has_token("revoked")) == (True, False)
    assert "was revoked" in guarded.query("explain", "*", "revoked").stdout
    reader = guarded.consul.new_token('key_prefix "mine/" { policy = "read" }')
    assert has_token("revoked", guarded.env(CONSUL_HTTP_TOKEN=reader)) is None


def test_a_failing_function_shows_since_when_across_a_restart(mine):
    mine.agent("web1")
    agent = mine.agent("web2", wait=False, mine_functions={"test.ping": [], "file.read": ["/nonexistent"]})

    def failing():
        return re.search(
            r"web2 +\d\S+ +file.read, test.ping +(file.read since \S+Z)",
            mine.query("hosts", "--out", "table").stdout,
        )

    since = wait_for(failing)[1]
    assert json.loads(mine.query("functions").stdout) == {
        "file.read": 0,
        "network.ip_addrs": 1,
        "test.ping": 2,
    }
    assert re.search(r"file.read +0 +1\n", mine.query("functions", "--out", "table").stdout)

    def restarted_in_a_later_second():
        agent.stop(signal.SIGUSR2)
        agent.start()
        status = wait_for(lambda: agent.ask("status").stdout)
        return "failing since" in status and since.split()[-1] not in status

    wait_for(restarted_in_a_later_second)
    assert failing()[1] == since


def test_doctor_finds_each_problem_and_gives_a_fix(mine):
    def problems(*words, code=1):
        done = mine.query("doctor", "--out", "json", *words)
        assert done.returncode == code
        found = [check for check in json.loads(done.stdout) if not check["ok"]]
        assert all(check["fix"] for check in found)
        return {check["check"]: check["finding"] for check in found}

    assert list(problems("--consul-addr", f"127.0.0.1:{free_port()}", code=3)) == ["connection"]
    assert list(problems()) == ["hosts"]
    mine.fleet([host("a"), host("b")])
    assert problems(code=0) == {}

    mine.fleet([host("wide", **{f"grain{n}": n for n in range(600)})])
    mine.agent("c", wait=False, mine_functions={"file.read": ["/nonexistent"]})
    wait_for(
        lambda: (
            "functions"
            in json.dumps(
                [c for c in json.loads(mine.query("doctor", "--out", "json").stdout) if not c["ok"]]
            )
        )
    )
    record = json.loads(mine.consul.entries()["mine/hosts/a"]["Value"])
    mine.consul.call("PUT", "kv/mine/hosts/a", {**record, "agent": "0.0.1"})
    mine.consul.call("PUT", "kv/mine/data/f/ghost", b"1")
    mine.consul.call("PUT", "kv/mine/data/f/b", b"{")
    found = problems()
    expected = {
        "sessions": "mine/data/f/ghost",
        "values": "mine/data/f/b",
        "index": "wide",
        "functions": "file.read on c since",
        "versions": "0.0.1 on 1",
    }
    assert found.keys() == expected.keys()
    assert all(text in found[check] for check, text in expected.items())
    assert mine.query("doctor").stdout.count("fix: ") == 5
    assert mine.hosts("-G", "grain599:599") == ["wide"]
