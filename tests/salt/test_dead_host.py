"""The fault that the product removes, and the loop that acts on it."""

import json
from types import SimpleNamespace

import pytest

from harness import run, wait_for

from .balancer import Balancer
from .rig import ADDRESSES, PATIENCE, Named, answer, outcomes

RULES = {
    "include_down": [{"fun": "ca_cert"}, {"fun": "host_*"}, {"tgt": "web*", "fun": "addresses"}],
    "live_only": [{"tgt": "web?"}],
}
WEB1, WEB2 = ({name: ADDRESSES[name]} for name in ADDRESSES)
THROUGH_THE_MASTER = [
    ("mine.get", "colour:green", "addresses", "pillar", Named(min_hosts=0)),
    ("mine.get", "*", "secret", Named(min_hosts=0)),
]


@pytest.fixture(scope="module")
def balancer(cluster, tmp_path_factory):
    """It follows the engine's events, through the shipped reactor. The hosts are remembered."""
    balancer = Balancer(tmp_path_factory.mktemp("balancer"))
    balancer.options = {"haproxy": balancer.settings, "remember": True, **RULES}
    cluster.use(options=balancer.options)
    with balancer.running(cluster):
        try:
            cluster.call("grains.setval", "role", ["web", "lb"])
            wait_for(lambda: cluster.answers_ping("-G", "role:lb"), PATIENCE)
            yield balancer
        finally:
            cluster.call("grains.setval", "role", ["web"])
    cluster.use()
    cluster.everywhere("mine.update", clear=True)


def changes_for_the_whole_fleet(cluster, out):
    states = cluster.call("state.apply", "whole_fleet", saltenv="tests", queue=True, pillar={"out": str(out)})
    return sum(bool(changes) for _, changes in outcomes(states).values())


@pytest.fixture(scope="module")
def death(cluster, balancer, tmp_path_factory):
    """The host web2 is killed once for all these tests, and the last of them brings it back."""
    out = tmp_path_factory.mktemp("out")
    assert "server web2 127.0.0.12:" in balancer.config.read_text()
    cluster.everywhere("mine.send", "host_key", "id", mine_function="grains.get")
    cluster.call("mine.send", "ca_cert", "a certificate", mine_function="test.echo", on="web2")
    assert changes_for_the_whole_fleet(cluster, out) == 3
    cluster.call("mine.send", "secret", "of web2", mine_function="test.echo", allow_tgt="web1", on="web2")

    seen = len(cluster.events())
    cluster.daemons["web2"].kill()
    cluster.agents["web2"].kill()
    try:
        wait_for(lambda: cluster.mine.hosts("web2") == [], PATIENCE)
        yield SimpleNamespace(out=out, events_before=seen)
    finally:
        if not cluster.agents["web2"].running:
            cluster.agents["web2"].start().wait_until_published(PATIENCE)
        if not cluster.daemons["web2"].running:
            cluster.start_minions("web2")


def test_it_leaves_the_balancer_though_nobody_runs_a_state(cluster, balancer, death):
    balancer.wait_until_it_serves("web1")
    assert "web2" not in balancer.config.read_text()
    assert run("haproxy", "-c", "-f", balancer.config, env=cluster.env).returncode == 0


def test_the_engines_event_says_that_it_left(cluster, death):
    event = cluster.next_event(death.events_before, left=["web2"])
    assert event["tag"] == "consul_mine/watch/web"
    assert (event["joined"], event["changed"], event["hosts"]) == ([], [], ["web1"])
    assert event["asked"] == WEB1


def test_files_that_need_the_whole_fleet_do_not_change(cluster, death):
    assert changes_for_the_whole_fleet(cluster, death.out) == 0
    assert (death.out / "known_hosts").read_text() == "web1 web1\nweb2 web2\n"


def test_rules_and_arguments_say_whether_it_counts(cluster, death):
    assert cluster.each(
        ("mine.get", "*", "addresses,ca_cert"),
        ("mine.get", "web?", "ca_cert", Named(min_hosts=0)),
        ("mine.get", "web2", "ca_cert", Named(include_down=False, min_hosts=0)),
        ("mine.get", "colour:green", "secret", "pillar", Named(include_down=True)),
    ) == [{"addresses": WEB1, "ca_cert": {"web2": "a certificate"}}, {}, {}, {"web2": "of web2"}]


def test_the_runner_follows_the_masters_rules(cluster, death):
    with cluster.master.configured(consul_mine={"mode": "consul", **RULES}):
        assert answer(cluster.salt_run("mine.get", "web*", "addresses")) == ADDRESSES


def test_compare_names_it(cluster, death):
    with cluster.master.configured(timeout=2):
        assert answer(cluster.salt_run("consul_mine.compare"))["dead_hosts"] == ["web2"]


@pytest.mark.parametrize(
    ("mode", "peers", "by_the_master"),
    [("consul", WEB1, [{}, {}]), ("stock", ADDRESSES, [WEB2, {"web2": "of web2"}])],
    ids=["consul", "stock"],
)
def test_only_salts_own_mine_still_gives_it(cluster, balancer, death, tmp_path, mode, peers, by_the_master):
    cluster.use(mode, options=balancer.options)
    answer(cluster.apply("peers", out=str(tmp_path)))
    assert json.loads((tmp_path / "sls.json").read_text()) == peers
    assert cluster.each(*THROUGH_THE_MASTER) == by_the_master


def test_it_comes_back_and_its_minion_runs_its_engines_and_an_update(cluster, balancer, death):
    cluster.use(options=balancer.options, mine_functions={"test.echo": ["at start"]})
    balancer.wait_until_it_serves("web1")
    cluster.agents["web2"].start().wait_until_published(PATIENCE)
    engine = {"consul_mine": {"watches": {"on_minion": {"tgt": "web1", "fun": "addresses"}}}}
    with cluster.minions["web2"].configured(engines=[engine]):
        cluster.start_minions("web2")
    event = cluster.next_event(death.events_before, tag="consul_mine/watch/on_minion")
    assert event["data"]["joined"] == ["web1"]
    wait_for(lambda: cluster.mine.get("web2", "test.echo") == {"web2": "at start"}, PATIENCE, every=0.5)
    balancer.wait_until_it_serves("web1", "web2")
    assert changes_for_the_whole_fleet(cluster, death.out) == 0
    assert balancer.reloads == 2
