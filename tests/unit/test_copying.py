"""The decisions of `consul_mine.copy`."""

import pytest
from salt.utils.mine import wrap_acl_structure

from consul_mine_salt import programs, stock
from consul_mine_salt.master.minions import Return
from consul_mine_salt.moving import copying
from consul_mine_salt.publishing import service


def test_the_plan_has_names_only_and_lists_like_hosts_once():
    sent = dict.fromkeys(["motd", "api_token", "closed"], "hidden")
    sent["join"] = wrap_acl_structure("hidden", "db*")
    assert copying.plan({"web1": sent, "web2": sent, "db1": {}}, ["*_token"], ["(?!closed)"]) == [
        {"hosts": ["web1", "web2"], "values": ["motd"], "markers": ["api_token", "closed", "join"]},
        {"hosts": ["db1"], "values": [], "markers": []},
    ]


def test_the_summary_names_every_minion_that_was_left():
    returns = {
        "done": Return({"copied": ["motd"], "not_listed": ["other"]}),
        "refused": Return({"failed": ["motd: too odd"]}),
        "broken": Return("ERROR: no agent is running", failed=True),
        "plain": Return("'consul_mine.copy' is not available.", failed=True),
        "win1": Return("'consul_mine.copy' is not available.", failed=True),
    }
    mines = {minion: {"motd": "hi"} for minion in (*returns, "silent", "win2")}
    result = copying.summary(mines, returns, ["win1", "win2"], ["motd", "mtod"], test=False)
    assert not copying.is_complete(result)
    assert sorted(result.pop("failed").values()) == ["broken", "plain", "refused"]
    assert result == {
        "copied": {"motd": "done"},
        "not_listed": {"other": "done"},
        "not_found": ["mtod"],
        "unreached": ["silent"],
    }
    assert copying.is_complete(copying.summary({"win1": {}}, {}, ["win1"], [], test=False))


@pytest.fixture
def copy(make_node, monkeypatch):
    """The minion's outcome and its reports, given each name's (status, source) in the agent."""

    def run(held, values, markers=(), names=(), test=False):
        reports = []
        facts = {
            "functions": {name: state for name, (state, _) in held.items()},
            "runs": {name: {"source": source} for name, (_, source) in held.items()},
        }
        monkeypatch.setattr(service, "status", lambda *_, **__: service.Status(facts, None))
        monkeypatch.setattr(programs, "tell_agent", lambda *_, document, **__: reports.append(document))
        monkeypatch.setattr(stock, "ask_master", lambda _, q, __: {f: {"web1": f} for f in q.functions})
        node = make_node(
            {"network.get_hostname": lambda: "network.get_hostname"},
            mine_functions={"defined": [{"mine_function": "grains.get"}, "db"], "network.get_hostname": []},
        )
        plan = [{"hosts": ["web1"], "values": values, "markers": list(markers)}]
        return copying.on_minion(node, plan, names, test), reports

    return run


def test_a_minion_copies_nothing_over_what_its_agent_has(copy):
    held = {
        "newer": ("ok", "sent"),
        "refused": ("denied", "sent"),
        "defined": ("pending", "minion_report"),
        "listed": ("restricted", "sent"),
    }
    values = [*held, "unlisted", "api_token"]
    outcome, (report,) = copy(held, values, ["join"], ["newer", "refused", "listed", "api_token", "join"])
    assert outcome == {
        "copied": ["defined", "listed"],
        "marked": ["api_token", "join"],
        "not_listed": ["unlisted"],
        "failed": ["refused: the agent has it, and its token may not write it"],
    }
    imported = report["functions"]
    assert imported["defined"] == {"function": "grains.get", "args": ["db"], "kwargs": {}, "value": "defined"}
    assert imported["join"] == {"function": "join", "restricted": True}
    assert imported.keys() == {"defined", "listed", "api_token", "join"}
    assert (report["complete"], report["in_salt_mine"]) == (False, [*values, "join"])


def test_a_minion_that_has_not_reported_does_so_before_it_is_settled(copy):
    held = {"network.get_hostname": ("ok", "minion_config"), "network.ip_addrs": ("ok", "default")}
    _, (first, second) = copy(held, ["defined", "network.get_hostname"])
    assert first["complete"] and "in_salt_mine" not in first
    assert {name: "value" in item for name, item in first["functions"].items()} == {
        "defined": True,
        "network.get_hostname": False,
    }
    assert second["in_salt_mine"] == ["defined", "network.get_hostname"]
    assert copy(held, ["defined"], test=True)[1] == []
