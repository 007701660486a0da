"""The fault that the product removes, and the loop that acts on it."""

import json

import pytest

from harness import run, wait_for

from .balancer import Balancer
from .rig import ADDRESSES, PATIENCE, Named, answer, outcomes

RULES = {
    "include_down": [{"fun": "ca_cert"}, {"fun": "host_*"}, {"tgt": "web*", "fun": "addresses"}],
    "live_only": [{"tgt": "web?"}],
}


@pytest.fixture
def web2_comes_back(cluster):
    yield
    if not cluster.agents["web2"].running:
        cluster.agents["web2"].start().wait_until_published(PATIENCE)
    if not cluster.daemons["web2"].running:
        cluster.start_minions("web2")
    cluster.use()
    cluster.everywhere("mine.update", clear=True)


@pytest.fixture
def balancer(cluster, tmp_path):
    """It follows the engine's events, through the shipped reactor. The hosts are remembered."""
    balancer = Balancer(tmp_path)
    balancer.options = {"haproxy": balancer.settings, "remember": True, **RULES}
    cluster.use(options=balancer.options)
    with balancer.running(cluster):
        try:
            cluster.call("grains.setval", "role", ["web", "lb"])
            wait_for(lambda: cluster.answers_ping("-G", "role:lb"), PATIENCE)
            yield balancer
        finally:
            cluster.call("grains.setval", "role", ["web"])


def test_a_killed_host(cluster, web2_comes_back, balancer, tmp_path):
    def changes_for_the_whole_fleet():
        states = cluster.call(
            "state.apply", "whole_fleet", saltenv="tests", queue=True, pillar={"out": str(tmp_path)}
        )
        return sum(bool(changes) for _, changes in outcomes(states).values())

    config = balancer.config
    assert "server web2 127.0.0.12:" in config.read_text()
    cluster.everywhere("mine.send", "host_key", "id", mine_function="grains.get")
    cluster.call("mine.send", "ca_cert", "a certificate", mine_function="test.echo", on="web2")
    assert changes_for_the_whole_fleet() == 3
    assert (tmp_path / "known_hosts").read_text() == "web1 web1\nweb2 web2\n"
    cluster.call("mine.send", "secret", "of web2", mine_function="test.echo", allow_tgt="web1", on="web2")

    seen = len(cluster.events())
    cluster.daemons["web2"].kill()
    cluster.agents["web2"].kill()

    # Nobody runs a state: the engine, the shipped reactor and the shipped example do it all.
    balancer.wait_until_it_serves("web1")
    assert "web2" not in config.read_text()
    assert run("haproxy", "-c", "-f", config, env=cluster.env).returncode == 0
    event = cluster.next_event(seen, left=["web2"])
    assert event["tag"] == "consul_mine/watch/web"
    assert (event["joined"], event["changed"], event["hosts"]) == ([], [], ["web1"])
    assert event["asked"] == {"web1": ADDRESSES["web1"]}

    assert changes_for_the_whole_fleet() == 0
    assert cluster.each(
        ("mine.get", "*", "addresses,ca_cert"),
        ("mine.get", "web?", "ca_cert", Named(min_hosts=0)),
        ("mine.get", "web2", "ca_cert", Named(include_down=False, min_hosts=0)),
        ("mine.get", "colour:green", "secret", "pillar", Named(include_down=True)),
    ) == [
        {"addresses": {"web1": ADDRESSES["web1"]}, "ca_cert": {"web2": "a certificate"}},
        {},
        {},
        {"web2": "of web2"},
    ]
    with cluster.master.configured(consul_mine={"mode": "consul", **RULES}):
        assert answer(cluster.salt_run("mine.get", "web*", "addresses")) == ADDRESSES

    through_the_master = [
        ("mine.get", "colour:green", "addresses", "pillar", Named(min_hosts=0)),
        ("mine.get", "*", "secret", Named(min_hosts=0)),
    ]
    assert cluster.each(*through_the_master) == [{}, {}]
    answer(cluster.apply("peers", out=str(tmp_path)))
    assert json.loads((tmp_path / "sls.json").read_text()) == {"web1": ADDRESSES["web1"]}
    with cluster.master.configured(timeout=2):
        assert answer(cluster.salt_run("consul_mine.compare"))["dead_hosts"] == ["web2"]

    cluster.use("stock", options=balancer.options)
    answer(cluster.apply("peers", out=str(tmp_path)))
    assert json.loads((tmp_path / "sls.json").read_text()) == ADDRESSES
    assert cluster.each(*through_the_master) == [{"web2": ADDRESSES["web2"]}, {"web2": "of web2"}]

    # The host comes back. A minion that starts runs its engines, and mine.update.
    cluster.use(options=balancer.options, mine_functions={"test.echo": ["at start"]})
    cluster.agents["web2"].start().wait_until_published(PATIENCE)
    engine = {"consul_mine": {"watches": {"on_minion": {"tgt": "web1", "fun": "addresses"}}}}
    with cluster.minions["web2"].configured(engines=[engine]):
        cluster.start_minions("web2")
    assert cluster.next_event(seen, tag="consul_mine/watch/on_minion")["data"]["joined"] == ["web1"]
    wait_for(lambda: cluster.mine.get("web2", "test.echo") == {"web2": "at start"}, PATIENCE, every=0.5)
    balancer.wait_until_it_serves("web1", "web2")
    assert changes_for_the_whole_fleet() == 0
    assert balancer.reloads == 2
