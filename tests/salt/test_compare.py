"""`salt-run consul_mine.compare`. Dead hosts are in test_dead_host.py."""

import pytest

from harness import wait_for

from .rig import ADDRESSES, PATIENCE, answer


def test_nothing_differs_after_an_update(cluster):
    cluster.use()
    cluster.everywhere("mine.update", clear=True)
    nothing = {"dead_hosts": [], "no_agent": [], "different": {}, "warnings": []}
    assert answer(cluster.salt_run("consul_mine.compare")) == nothing


def test_each_kind_of_difference_is_listed(cluster):
    cluster.use()
    cluster.call("mine.send", "secret", "not for the report", mine_function="test.echo", allow_tgt="web2")
    web1, web2 = cluster.agents.values()
    assert web1.ask("send", "addresses", '["127.0.0.99"]').returncode == 0
    assert web1.ask("delete", "secret").returncode == 0
    web2.stop()
    try:
        with cluster.master.configured(mine_get={"web1": ["addresses"]}, ext_pillar=[]):
            report = answer(cluster.salt_run("consul_mine.compare", "web*", "addresses,secret"))
    finally:
        web2.start().wait_until_published(PATIENCE)
        cluster.call("mine.update", clear=True)
    [warning] = report.pop("warnings")
    assert "mine_get ACL does not apply" in warning
    assert report == {
        "dead_hosts": [],
        "no_agent": ["web2"],
        "different": {
            "addresses": {
                "web1": {"salt": {"value": ADDRESSES["web1"]}, "consul": {"value": ["127.0.0.99"]}}
            },
            "secret": {"web1": {"salt": "restricted", "consul": "missing"}},
        },
    }


@pytest.mark.only_salt("3008")
def test_there_is_no_limit_on_names(cluster):
    cluster.use("stock")
    names = [f"name{n}" for n in range(40)]
    sent = {name: [{"mine_function": "test.ping"}] for name in [*names, "a,b"]}
    try:
        cluster.call("mine.update", mine_functions=sent)
        different = wait_for(lambda: answer(cluster.salt_run("consul_mine.compare"))["different"], PATIENCE)
    finally:
        cluster.use()
        cluster.call("mine.update", clear=True)
    for name in sent:
        assert different[name] == {"web1": {"salt": {"value": True}, "consul": "missing"}}
