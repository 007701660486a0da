"""What a minion's config and pillar say, as the extension and the agent read it."""

import shutil

import pytest

from harness import clean_env, wait_for

from .rig import ADDRESSES, PATIENCE, STATES, Masterless, Named, failure, in_order, outcomes

SECRET = "not-for-consul"


def test_the_agent_runs_a_function_through_salt_call_and_the_real_master(cluster):
    cluster.use()
    # The running minion has not read this file, and only the master knows the pillar.
    functions = {"colour": {"mine_function": "config.get", "key": "colour"}}
    with cluster.minions["web2"].configured(mine_functions=functions):
        wait_for(lambda: cluster.mine.get("web2", "colour") == {"web2": "green"}, PATIENCE, every=0.5)
    wait_for(lambda: cluster.mine.get("web2", "colour") == {}, PATIENCE, every=0.5)
    wait_for(lambda: cluster.mine.get("*", "addresses") == ADDRESSES, PATIENCE)


@pytest.mark.only_salt("3006")
def test_aliases_lists_of_mappings_and_master_only(cluster):
    functions = [
        {"greeting": {"mine_function": "test.echo", "text": "hello"}},
        {"join_token": {"mine_function": "test.echo", "text": SECRET}},
    ]
    cluster.use(options={"master_only": ["*_token"]}, mine_functions=functions)
    try:
        assert cluster.each(
            ("mine.send", "greeting"),
            ("mine.get", "web1", "greeting, addresses", Named(wait="1m30s")),
            ("mine.update",),
            ("mine.get", "web1", "join_token"),
        ) == [
            True,
            {"greeting": {"web1": "hello"}, "addresses": {"web1": ADDRESSES["web1"]}},
            True,
            {"web1": SECRET},
        ]
        entries = cluster.mine.consul.entries()
        assert "mine/restricted/join_token/web1" in entries
        assert not any(SECRET.encode() in entry["Value"] for entry in entries.values())
        assert SECRET not in "".join(cluster.recorded("imports"))
    finally:
        cluster.use()
        cluster.call("mine.update", clear=True)


def test_stock_mode_needs_nothing_but_its_own_file(version, tmp_path):
    shutil.copytree(STATES / "_modules", tmp_path / "m/extmods/modules")
    config = {"extension_modules": str(tmp_path / "m/extmods"), "mine_functions": {"test.true": []}}
    minion = Masterless(version, tmp_path / "m", clean_env(), [tmp_path], **config)
    states = in_order(
        ("mine.send", {"name": "test.echo", "text": "sent"}),
        ("mine.get", {"tgt": "*", "fun": "test.echo", "expr_form": "glob"}),
    )
    assert outcomes(minion.call("state.high", states))["1"] == (True, {"mine.get": {"solo": "sent"}})
    with minion.configured(consul_mine={"mode": "consul"}):
        assert "It comes with saltutil.sync_all" in failure(minion.salt_call("mine.get", "*", "test.echo"))
