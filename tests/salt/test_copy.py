"""`consul_mine.copy`, for a host whose agent is newer than the values in Salt's mine."""

import shutil

import pytest

from harness.agents import status

from .rig import ADDRESSES, PATIENCE, Named, answer

SECRET = "made-up-and-hidden"
SENT = {"motd": "hello", "unlisted": "for the master", "join_token": SECRET}


@pytest.fixture(scope="module")
def agent(cluster):
    """That of web2, started anew after its minion sent values."""
    cluster.use()
    sends = [("mine.send", name, Named(mine_function="test.echo", text=text)) for name, text in SENT.items()]
    cluster.each(("mine.update", True), *sends, on="web2")
    made = cluster.agents["web2"]
    made.stop()
    shutil.rmtree(made.state_dir)
    yield made.start().wait_until_published(PATIENCE)
    cluster.call("mine.update", clear=True, on="web2")


@pytest.fixture(scope="module")
def dry_run(cluster, agent):
    """The result with `test=True`, and what the agent and `mine.get` said after it."""
    result = answer(cluster.salt_run("consul_mine.copy", "web2", names="motd,join_token", test=True))
    return result, status(agent), cluster.call("mine.get", "web2", ",".join(SENT))


@pytest.fixture(scope="module")
def copied(cluster, dry_run):
    return answer(cluster.salt_run("consul_mine.copy", "web2", names="motd,join_token"))


def test_a_dry_run_leaves_the_host_unsettled_and_the_master_fills_in(dry_run):
    result, told, got = dry_run
    assert (result["would_copy"]["motd"], result["would_mark"]) == ("web2", {"join_token": "web2"})
    assert not told["settled"] and not told["functions"].keys() & SENT.keys()
    assert got == {name: {"web2": text} for name, text in SENT.items()}


def test_defined_and_listed_values_are_copied_and_no_others(cluster, copied):
    assert {"addresses", "motd"} <= copied["copied"].keys()
    assert (copied["marked"], copied["not_listed"]) == ({"join_token": "web2"}, {"unlisted": "web2"})
    assert cluster.mine.get("web2", "motd,addresses") == {
        "motd": {"web2": "hello"},
        "addresses": {"web2": ADDRESSES["web2"]},
    }
    values = b"".join(entry["Value"] for entry in cluster.mine.consul.entries().values()).decode()
    assert SECRET not in values and SENT["unlisted"] not in values


def test_the_host_is_settled_and_still_has_every_value(cluster, agent, copied):
    assert status(agent)["settled"]
    got = cluster.call("mine.get", "web2", ",".join(SENT))
    assert got == {name: {"web2": text} for name, text in SENT.items()}
