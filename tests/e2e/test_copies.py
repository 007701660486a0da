"""The keys that outlive a session: who may write them, what they cost, and when they go."""

import json
from urllib.error import HTTPError

import pytest

from harness import run, wait_for

LASTING = ("mine/manifests/", "mine/copies/", "mine/hints/", "mine/unhinted/", "mine/evicted/")
# Pinned, since a container that starts on this machine meanwhile would be a real change.
NETWORK = dict.fromkeys(["ipv4", "ipv6", *(f"{kind}_interfaces" for kind in ["ip", "ip4", "ip6", "hwaddr"])])


def lasting(mine):
    return {key: entry for key, entry in mine.consul.entries().items() if key.startswith(LASTING)}


def stored(mine, key):
    return json.loads(mine.consul.call("GET", f"kv/mine/{key}?raw", raw=True))


def host_rules(mine, host_id):
    """What `policy host` gives a host that remembers and has the role `web`."""
    config = mine.folder / f"{host_id}.yaml"
    config.write_text(json.dumps({"remember": True, "grains": {"role": "web"}}))
    nowhere = ["--salt-config-dir", "/nonexistent", "--state-dir", "/nonexistent"]
    done = run("consul-mine-agent", "policy", "host", "--id", host_id, "--config", config, *nowhere)
    assert done.returncode == 0, done.stderr
    return done.stdout


def agent_with(mine, host_id, rules, **options):
    env = mine.env(CONSUL_HTTP_TOKEN=mine.consul.new_token(rules))
    return mine.agent(host_id, env=env, remember=True, grains={"role": "web"}, **options)


def reboot(mine, agent):
    """Leave Consul and the state directory as a power cut and a minute's wait do."""
    agent.kill()
    for session in mine.consul.sessions():
        mine.consul.call("PUT", f"session/destroy/{session}")
    (agent.state_dir / "session.json").unlink()


def test_a_hosts_token_cannot_touch_another_hosts_copies_or_any_mark(guarded):
    _, other = (agent_with(guarded, name, host_rules(guarded, name)) for name in ["web1", "web"])
    before = lasting(guarded)
    victims = [key for key in before if "web1" in key.split("/")]
    assert {"mine/manifests/web1", "mine/copies/web1/grains", "mine/hints/role/web/web1"} <= set(victims)
    assert "mine/copies/web/data/test.ping" in before and not any("unhinted" in key for key in before)

    management, guarded.consul.token = guarded.consul.token, other.env["CONSUL_HTTP_TOKEN"]
    new = [
        "copies/web1/data/new",
        "unhinted/web1",
        "hints/role/db/web1",
        "evicted/web1",
        "evicted/web",
        "down/web",
    ]
    attempts = [
        (method, key) for key in victims + [f"mine/{key}" for key in new] for method in ["PUT", "DELETE"]
    ]
    for method, key in [*attempts, ("DELETE", "mine/copies/web?recurse")]:
        with pytest.raises(HTTPError, match="403"):
            guarded.consul.call(method, f"kv/{key}", b"")
    guarded.consul.token = management
    assert lasting(guarded) == before


@pytest.mark.parametrize(
    "more", ["", 'key_prefix "mine/" { policy = "read" }'], ids=["alone", "with_reading"]
)
def test_a_token_from_before_there_were_copies_still_publishes_and_drains(guarded, more):
    rules = [
        rule for rule in host_rules(guarded, "web1").splitlines() if not any(new in rule for new in LASTING)
    ]
    agent = agent_with(guarded, "web1", "\n".join([*rules, more]), wait=False)
    wait_for(lambda: 'key_prefix "mine/copies/web1/"' in agent.ask("status").stdout)
    assert json.loads(agent.ask("status", "--out", "json").stdout)["published"]
    assert (guarded.get("-G", "role:web", "test.ping"), lasting(guarded)) == ({"web1": True}, {})

    done = agent.ask("drain")
    assert (done.returncode, "mine/copies/web1/" in done.stderr) == (0, True)
    assert guarded.get("*", "test.ping") == {}
    assert stored(guarded, "hosts/web1")["out"]["state"] == "drained"


def test_a_function_that_the_token_may_not_write_is_failing_and_has_no_copy(guarded):
    agent = agent_with(guarded, "web1", host_rules(guarded, "web1"))
    assert agent.ask("send", "release", "1").returncode == 4
    health = stored(guarded, "hosts/web1")["functions"]["release"]
    assert health["denied"] and health["failing_since"] > 0
    assert guarded.get("--include-down", "*", "release") == {}


def test_an_idle_fleet_that_remembers_writes_nothing(mine, relay):
    config = {"env": mine.env(CONSUL_HTTP_ADDR=relay.url), "grains": NETWORK, "interval": "1s"}
    agents = [mine.agent(name, remember=True, **config) for name in ["up", "drained"]]
    assert agents[1].ask("drain").returncode == 0
    before = mine.consul.entries()
    relay.reset()
    # An update runs every function again, and has the keys read back as the passing of time would.
    assert [agent.ask("update").returncode for agent in agents] == [0, 0]
    wait_for(lambda: sum("/session/renew/" in request.path for request in relay.requests) >= 2)

    puts = [request for request in relay.requests if request.method != "GET"]
    others = [request for request in puts if "/session/renew/" not in request.path]
    assert {op["KV"]["Verb"] for request in others for op in json.loads(request.body)} <= {
        "get",
        "check-index",
    }
    assert mine.consul.entries() == before


def test_large_values_have_copies_and_are_not_read_back_whole(mine, relay):
    agent = mine.agent("web1", env=mine.env(CONSUL_HTTP_ADDR=relay.url), remember=True)
    values = {"alone": "a" * 500_000, "apart": "b" * 300_000}
    for name, value in [("alone", "c" * 500_000), *values.items()]:
        assert agent.ask("send", name, "-", input=json.dumps(value)).returncode == 0
    relay.reset()
    assert agent.ask("send", "small", "1").returncode == 0
    assert relay.reply_bytes < 100_000

    mine.consul.call("PUT", "kv/mine/copies/web1/data/alone", b"1")
    assert agent.ask("send", "small", "2").returncode == 0
    agent.stop()
    assert mine.get("--include-down", "*", "alone,apart") == {
        name: {"web1": it} for name, it in values.items()
    }


def test_the_copies_of_a_stopped_host_last_for_good_for_two_days_or_not_at_all(mine):
    agent = mine.agent("web1", remember=True, grains={"role": "web"})
    agent.stop()
    assert stored(mine, "manifests/web1")["stopped"] > 0
    assert mine.consul.entries() == lasting(mine)
    assert mine.get("--include-down", "-G", "role:web", "test.ping") == {"web1": True}

    assert mine.consul.sessions() == {}

    agent.configure(grains={"role": "db"})
    agent.start().wait_until_published()
    agent.stop()
    (session,) = mine.consul.sessions()
    assert {entry.get("Session") for entry in mine.consul.entries().values()} == {session}
    assert mine.get("--include-down", "-G", "role:db", "test.ping") == {"web1": True}
    assert json.loads(mine.query("presence").stdout)["web1"]["state"] == "stopped"

    agent.configure(remember=False)
    agent.start().wait_until_published()
    agent.stop()
    assert (mine.consul.entries(), mine.consul.sessions()) == ({}, {})


def test_a_function_that_fails_after_a_reboot_keeps_its_copy_for_the_same_call_only(mine, tmp_path):
    def functions(kept, changed):
        return {
            name: [{"mine_function": "file.read"}, str(path)]
            for name, path in [("kept", kept), ("changed", changed)]
        }

    (file := tmp_path / "ca.pem").write_text("certificate")
    agent = mine.agent("ca", remember=True, mine_functions=functions(file, file))
    reboot(mine, agent)
    file.unlink()
    agent.configure(remember=True, mine_functions=functions(file, tmp_path / "other.pem"))
    agent.start()
    wait_for(lambda: mine.hosts() == ["ca"])
    assert mine.get("--include-down", "*", "kept") == {"ca": "certificate"}
    assert mine.get("*", "kept") == {}
    assert "mine/copies/ca/data/changed" not in lasting(mine)


def test_a_second_host_with_the_same_id_leaves_the_copies_alone(mine):
    mine.agent("web1", remember=True, grains={**NETWORK, "role": "web"})
    before = lasting(mine)
    for remember in [True, False]:
        second = mine.agent("web1", wait=False, remember=remember, grains={"role": "db"})
        wait_for(lambda second=second: "held by another" in second.ask("status").stdout)
        second.stop()
        assert lasting(mine) == before


def test_an_agent_that_finds_its_mark_deletes_what_it_has_until_that_is_lifted(mine):
    agent = mine.agent("web1", remember=True)
    mine.consul.call("PUT", "kv/mine/evicted/web1", b"")
    assert agent.ask("send", "release", "1").returncode == 1
    wait_for(lambda: list(mine.consul.entries()) == ["mine/evicted/web1"] and not mine.consul.sessions())
    mine.consul.call("DELETE", "kv/mine/evicted/web1")
    agent.wait_until_published()
    assert "mine/copies/web1/data/test.ping" in lasting(mine)


def test_a_404_for_a_live_session_is_not_believed(mine, relay):
    mine.agent("web1", env=mine.env(CONSUL_HTTP_ADDR=relay.url))
    sessions = mine.consul.sessions()
    relay.interfere = lambda request: (404, {}, b"not found") if "/session/renew/" in request.path else None
    wait_for(lambda: sum("/session/info/" in request.path for request in relay.requests) >= 3)
    assert mine.consul.sessions() == sessions
