"""Changes that the agent missed reach it later, in order."""

import json

import pytest

from consul_mine_salt import programs
from consul_mine_salt.errors import MineError, ProgramFailed
from consul_mine_salt.publishing import delivery, gone_back
from consul_mine_salt.publishing.delivery import Change


class Agent:
    def __init__(self):
        self.taken, self.failure = [], None

    def tell(self, _node, subcommand, *arguments, document=None, timeout=None):
        if self.failure:
            raise ProgramFailed("no", self.failure)
        self.taken.append(document["functions"] if document else [subcommand, *arguments[1:]])


@pytest.fixture
def agent(monkeypatch):
    made = Agent()
    monkeypatch.setattr(programs, "tell_agent", made.tell)
    return made


def send(**functions):
    document = {"complete": False, "clear": False, "functions": functions, "grains": {"db_pass": "hidden"}}
    return Change("import", document=document)


def fail(node, agent, kind, *changes):
    agent.failure = kind
    for change in changes:
        with pytest.raises(MineError):
            delivery.deliver(node, change)
    agent.failure = None


def test_missed_changes_go_first_and_only_once(make_node, agent, tmp_path):
    node = make_node()
    fail(node, agent, "unavailable", send(a=1), send(b=1), Change("delete", "b"), send(a=2))
    assert not any("hidden" in file.read_text() for file in tmp_path.rglob("*.json"))
    delivery.deliver(node, send(c=1))
    delivery.deliver(node, send(d=1))
    assert agent.taken == [["delete", "b"], {"a": 2}, {"c": 1}, {"d": 1}]


def test_a_flush_makes_older_changes_needless(make_node, agent):
    node = make_node()
    fail(node, agent, "unavailable", send(a=1), Change("flush"), send(b=1))
    delivery.deliver(node, send(c=1))
    assert agent.taken == [["flush"], {"b": 1}, {"c": 1}]


@pytest.mark.parametrize("kind", ["usage", "denied"])
def test_a_change_that_the_agent_answered_does_not_wait(make_node, agent, kind):
    node = make_node()
    fail(node, agent, kind, send(a=1))
    delivery.deliver(node, send(b=1))
    assert agent.taken == [{"b": 1}]


def test_stock_mode_tells_the_agent_names_only_and_only_after_another_mode(make_node, agent):
    node = make_node(mine_functions={"network.ip_addrs": ["eth0"], "cmd.run": ["echo hidden"]})
    gone_back.follow(node, "send", "x")
    assert agent.taken == []

    gone_back.note_that_consul_has_the_mine(node)
    for call in (("send", "x"), ("update", False, None), ("delete", "x"), ("flush",)):
        gone_back.follow(node, *call)
    assert agent.taken == [
        {"x": {"function": "x", "restricted": True}},
        {
            "network.ip_addrs": {"function": "network.ip_addrs", "args": ["eth0"], "kwargs": {}},
            "cmd.run": {"function": "cmd.run", "restricted": True},
        },
        ["delete", "x"],
        ["flush"],
    ]
    assert "hidden" not in json.dumps(agent.taken)


def test_stock_mode_outlasts_a_missing_agent_and_a_broken_pillar(make_node, agent):
    gone_back.note_that_consul_has_the_mine(make_node())
    gone_back.follow(make_node(pillar={"_errors": ["broken"]}), "update", False, None)
    agent.failure = "unavailable"
    gone_back.follow(make_node(), "delete", "x")
    agent.failure = None
    gone_back.follow(make_node(), "delete", "y")
    assert agent.taken == [["delete", "x"], ["delete", "y"]]
