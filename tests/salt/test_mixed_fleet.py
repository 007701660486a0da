"""Questions that Consul cannot answer alone, or that ask more of it than the default."""

import json

import pytest

from harness import wait_for

from .rig import ADDRESSES, PATIENCE, Named, answer, failure, in_order

WEB1, WEB2 = ({name: ADDRESSES[name]} for name in ADDRESSES)


@pytest.mark.only_salt("3006")
def test_agentless_hosts_come_from_salts_mine_unless_consul_knows_them(cluster):
    web1, web2 = cluster.agents.values()
    cluster.use(options={"agentless": "web1 or G@role:web"})
    web2.stop()
    try:
        assert cluster.mine.query("forget", "web2").returncode == 0
        assert cluster.each(
            ("mine.get", "role:web", "addresses", "grain", Named(min_hosts=2)),
            ("mine.get", "web1", "addresses"),
            ("consul_mine.drain",),
            ("mine.get", "*", "addresses"),
        ) == [ADDRESSES, WEB1, True, WEB2]
        # Its writes need no agent.
        sent = cluster.each(("mine.send", "test.echo", "no agent"), ("mine.delete", "test.echo"), on="web2")
        assert sent == [True, True]
    finally:
        web1.ask("undrain")
        web2.start().wait_until_published(PATIENCE)


@pytest.mark.only_salt("3008")
def test_a_withheld_grain_is_matched_by_the_master(cluster):
    cluster.use()
    target = "G@role:web and not G@password_auth:disabled"
    cluster.each(("grains.setval", "password_auth", "disabled"), on="web2")
    try:
        wait_for(
            lambda: "needs the Salt master" in cluster.mine.query("hosts", "-C", target).stderr, PATIENCE
        )
        wait_for(lambda: cluster.call("mine.get", target, "addresses", "compound") == WEB1, PATIENCE, every=2)
    finally:
        cluster.call("grains.delkey", "password_auth", on="web2")


@pytest.mark.only_salt("3008")
def test_the_runner_says_why_an_answer_is_empty(cluster):
    cluster.use()
    cluster.call("mine.send", "closed", "text", mine_function="test.echo", allow_tgt="web2")
    try:
        done = cluster.salt_run("mine.get", "*", "closed,network.ipaddrs")
    finally:
        cluster.call("mine.delete", "closed")
    assert answer(done) == {}
    assert "left out closed of 1 host(s), such as web1: it has allow_tgt" in done.stderr
    assert "no matching host has the mine function network.ipaddrs" in done.stderr


def test_a_failed_runner_stops_the_orchestration_that_loops_over_it(cluster):
    said = failure(cluster.salt_run("state.orchestrate", "loop_over_runner", "tests"))
    assert "a term should follow" in said
    assert "step-1" not in said


@pytest.mark.only_salt("3006")
def test_token_file_datacenter_and_strict(cluster, tmp_path):
    (tmp_path / "token").write_text(cluster.consul["token"])
    consul = {"url": cluster.consul["url"], "token_file": str(tmp_path / "token")}
    options = {"datacenter": ["dc1", "nowhere"], "allow_partial": True, "timeout": "5s"}
    cluster.use(consul=consul, options=options, mine_functions={"test.exception": []})
    calls = [
        ("mine.update", {}),
        ("mine.get", {"tgt": "*", "fun": "addresses", "strict": True, "datacenter": "dc1"}),
        ("mine.get", {"tgt": "*", "fun": "test.exception", "strict": True, "datacenter": "dc1"}),
        ("mine.get", {"tgt": "*", "fun": "addresses"}),
        ("mine.get", {"tgt": "*", "fun": "addresses", "allow_partial": False}),
    ]
    try:
        done = cluster.salt("web1", "state.high", in_order(*calls), queue=True)
    finally:
        cluster.use()
        cluster.call("mine.update", clear=True)
    states = sorted(json.loads(done.stdout)["web1"].values(), key=lambda state: state["__run_num__"])
    _, strict, failing, partial, whole = states
    assert strict["changes"] == partial["changes"] == {"mine.get": ADDRESSES}
    assert not failing["result"] and "test.exception" in failing["comment"]
    assert not whole["result"] and "nowhere" in whole["comment"]
