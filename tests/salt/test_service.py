"""Draining, readiness and the rolling restart."""

import json
import signal

import pytest

from harness import meanwhile, wait_for
from harness.agents import status

from .balancer import Balancer
from .rig import ADDRESSES, PATIENCE, answer, failure, outcomes


def high(*states):
    """High data that runs each (id, function, arguments) in order."""
    return {
        name: {"consul_mine": [function, {"order": n + 1}, *({k: v} for k, v in arguments.items())]}
        for n, (name, function, arguments) in enumerate(states)
    }


@pytest.mark.only_salt("3006")
def test_the_states_are_idempotent_and_honour_test(cluster):
    cluster.use()
    drain = ("drain", "drained", {"reason": "new kernel", "for": "1h"})
    assert outcomes(cluster.call("state.high", high(drain), test=True, queue=True)) == {
        "drain": (None, {"web1": "drained"})
    }
    assert cluster.mine.get("*", "addresses") == ADDRESSES
    try:
        states = high(drain, ("again", *drain[1:]), ("release", "present", {"value": 7}))
        assert outcomes(cluster.call("state.high", states, queue=True)) == {
            "drain": (True, {"web1": "drained"}),
            "again": (True, {}),
            "release": (True, {"release": "published"}),
        }
        told, serving = cluster.each(("consul_mine.status",), ("mine.get", "*", "addresses"))
        assert (told["state"], told["drain"]["reason"]) == ("drained", "new kernel")
        assert told["drain"]["until"] == pytest.approx(told["drain"]["since"] + 3600, abs=1)
        assert list(serving) == ["web2"]
    finally:
        states = high(("back", "undrained", {}), ("again", "undrained", {}), ("release", "absent", {}))
        done = outcomes(cluster.call("state.high", states, queue=True))
    assert (done["back"], done["again"]) == ((True, {"web1": "undrained"}), (True, {}))
    assert cluster.mine.get("*", "addresses") == ADDRESSES


@pytest.fixture
def balancer(cluster, tmp_path):
    """Each agent checks that its host's web server is not broken."""
    balancer = Balancer(tmp_path)
    cluster.use(options={"haproxy": balancer.settings, "include_down": True})
    configs = {agent: agent.config_file.read_text() for agent in cluster.agents.values()}
    for agent, config in configs.items():
        ready = {"command": f"test ! -e {balancer.broken(agent.id)}", "interval": "1s"}
        agent.configure(**json.loads(config), ready=ready)
        agent.signal(signal.SIGHUP)
    try:
        wait_for(lambda: all((status(agent)["ready"] or {}).get("passing") for agent in configs), PATIENCE)
        with balancer.running(cluster):
            yield balancer
    finally:
        for agent, config in configs.items():
            agent.config_file.write_text(config)
            agent.signal(signal.SIGHUP)
            agent.ask("undrain")
        wait_for(lambda: cluster.mine.get("*", "addresses") == ADDRESSES, PATIENCE)


def rolling_restart(cluster, restart, **more):
    balancers = {"tgt": "web1", "sls": "consul_mine.examples.haproxy"}
    settings = {"fun": "addresses", "restart": restart, "balancer": balancers, "pause": 2, **more}
    pillar = {"consul_mine": {"rolling_restart": settings}}
    return cluster.salt_run("state.orchestrate", "consul_mine.examples.rolling_restart", pillar=pillar)


@pytest.mark.only_salt("3008")
def test_a_rolling_restart_fails_no_request_and_stops_at_the_first_failure(cluster, balancer, tmp_path):
    # The command returns at once, and the server comes back later, as with a real restart.
    broken, restarted = balancer.broken("$MINION"), tmp_path / "restarted"
    break_it = f"echo $MINION >>{restarted}; touch {broken}"
    with meanwhile(balancer.request) as served:
        answer(rolling_restart(cluster, f"{break_it}; (sleep 3; rm {broken}) >/dev/null 2>&1 &"))
        assert restarted.read_text().split() == ["web1", "web2"]
        assert cluster.mine.get("*", "addresses") == ADDRESSES

        assert "web1 is not ready after 2s" in failure(rolling_restart(cluster, break_it, wait="2s"))
        assert restarted.read_text().split() == ["web1", "web2", "web1"]
        assert status(cluster.agents["web1"])["state"] == "drained"
    assert set(served) == {"127.0.0.11", "127.0.0.12"}
