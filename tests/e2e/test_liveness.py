"""A dead host leaves, a live one stays, and an idle one writes nothing."""

import json
import signal

from harness import holds_for, wait_for

TARGETS = [["web*"], ["-G", "role:web"], ["-C", "G@role:web and not G@env:dev"]]
# Consul deletes the keys 2 x TTL after the last renewal; the rest is for a loaded test machine.
EXPIRY = 2 * 10 + 2


def live_keys(mine):
    lasting = ("mine/manifests/", "mine/copies/", "mine/hints/")
    return [key for key in mine.consul.entries() if not key.startswith(lasting)]


def test_killed_and_frozen_hosts_leave_and_a_resumed_one_returns(mine):
    _, killed, frozen = (mine.agent(name, grains={"role": "web"}) for name in ["web1", "web2", "web3"])

    def answers():
        return [list(mine.get(*target, "test.ping")) for target in TARGETS]

    assert answers() == [["web1", "web2", "web3"]] * 3
    killed.kill()
    frozen.signal(signal.SIGSTOP)
    wait_for(lambda: answers() == [["web1"]] * 3, EXPIRY, "both to expire")
    assert all(key.endswith("/web1") for key in live_keys(mine))
    everyone = dict.fromkeys(["web1", "web2", "web3"], True)
    assert [mine.get("--include-down", *target, "test.ping") for target in TARGETS] == [everyone] * 3
    presence = json.loads(mine.query("presence").stdout)
    assert [own["state"] for own in presence.values()] == ["up", "down", "down"]
    frozen.signal(signal.SIGCONT)
    wait_for(lambda: answers() == [["web1", "web3"]] * 3, what="the resumed host")


def test_sigterm_withdraws_before_the_agent_exits(mine):
    assert mine.agent("web1", remember=False).stop() == 0
    assert (mine.consul.entries(), mine.consul.sessions()) == ({}, {})
    assert mine.agent("web1").stop() == 0
    assert live_keys(mine) == []


def test_the_sessions_end_by_their_ttls_alone(mine):
    mine.agent("web1", ttl="12s")
    sessions, live = mine.consul.sessions(), live_keys(mine)
    for key, entry in mine.consul.entries().items():
        assert sessions[entry["Session"]]["TTL"] == ("12s" if key in live else "86400s"), key
    assert len(sessions) == 2
    for session in sessions.values():
        assert (session["Node"], session["Behavior"], session["LockDelay"]) == ("consul-mine", "delete", 0)
        assert not session.get("NodeChecks") and not session.get("Checks")


def test_an_idle_host_writes_nothing_and_a_hung_function_delays_no_renewal(mine, relay):
    functions = {"grains.items": [], "hung": [{"mine_function": "cmd.run"}, "sleep 120"]}
    # Pinned, since a container that starts on this machine meanwhile would be a real change.
    network = dict.fromkeys(
        ["ipv4", "ipv6", *(f"{kind}_interfaces" for kind in ["ip", "ip4", "ip6", "hwaddr"])]
    )
    env = mine.env(CONSUL_HTTP_ADDR=relay.url)
    mine.agent(
        "web1", wait=False, env=env, mine_functions=functions, grains=network, interval="1s", timeout="2m"
    )
    wait_for(lambda: mine.get("*", "grains.items"))
    before = mine.consul.entries()
    relay.reset()

    def other_than_renewals():
        puts = (request for request in relay.requests if request.method != "GET")
        return [request for request in puts if "/session/renew/" not in request.path]

    wait_for(
        lambda: any(b'"get"' in request.body for request in relay.requests),
        60,
        "the agent to read its keys back",
    )
    holds_for(2, lambda: mine.consul.entries() == before)
    assert {op["KV"]["Verb"] for request in other_than_renewals() for op in json.loads(request.body)} <= {
        "get",
        "check-index",
    }
    assert sum("/session/renew/" in request.path for request in relay.requests) >= 7


def test_only_what_changed_is_written(mine):
    agent = mine.agent("web1")
    agent.ask("send", "release", "1")
    before = mine.consul.entries()
    agent.ask("send", "release", "2")
    assert [key for key, entry in mine.consul.entries().items() if entry != before[key]] == [
        "mine/copies/web1/data/release",
        "mine/data/release/web1",
    ]
