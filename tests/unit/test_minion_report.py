"""What a minion tells its agent."""

import datetime

import pytest

from consul_mine_salt.errors import MineError
from consul_mine_salt.publishing import definitions
from consul_mine_salt.publishing.entry import Entry
from consul_mine_salt.publishing.minion_report import MinionReport

FUNCTIONS = {
    "test.arg": lambda *args, **kwargs: [args, kwargs],
    "docker.ps": lambda **_: "environment",
    "network.ip_addrs": lambda: ["10.0.0.1"],
}


def report(node, name, complete=False):
    made = MinionReport(node, complete)
    made.add(Entry.from_send(name, (), {}).run(node))
    return made.document


def test_pillar_may_be_a_list_beside_a_mapping_in_the_config(make_node):
    node = make_node(mine_functions={"a": [1]}, pillar={"mine_functions": [{"a": [2]}, {"b": [3]}, "c"]})
    assert definitions.configured(node) == {"a": [1], "b": [3], "c": None}


@pytest.mark.parametrize("shape", ["network.ip_addrs", 5, [["a"]], [None]])
def test_another_shape_is_named(make_node, shape):
    with pytest.raises(MineError, match="mine_functions has a"):
        definitions.configured(make_node(pillar={"mine_functions": shape}))


def test_a_sent_alias_keeps_its_arguments_and_its_allow_tgt(make_node):
    alias = [{"mine_function": "test.arg"}, "eth0", {"a": 1, "b": 2}, {"allow_tgt": "db*"}]
    node = make_node(FUNCTIONS, mine_functions={"alias": alias})
    for _ in range(2):
        entry = Entry.from_send("alias", (), {"b": 3}).run(node)
        assert (entry.value, entry.allow_tgt) == ([("eth0",), {"a": 1, "b": 3}], "db*")
    assert Entry.from_send("other", (), {}).run(node).error == "Salt has no function other"


@pytest.mark.parametrize(
    ("name", "config", "restricted"),
    [
        ("docker.ps", {}, True),
        ("docker.ps", {"consul_mine": {"master_only": ["*_token"]}}, True),
        ("docker.ps", {"consul_mine": {"master_only": ["!docker.ps"]}}, False),
        ("docker.ps", {"mine_functions": {"docker.ps": []}}, False),
        ("test.arg", {}, False),
        ("test.arg", {"consul_mine": {"master_only": "test.*"}}, True),
        ("test.arg", {"mine_functions": {"test.arg": {"allow_tgt": "db*"}}}, True),
    ],
)
def test_which_values_only_the_master_gets(make_node, name, config, restricted):
    item = report(make_node(FUNCTIONS, **config), name)["functions"][name]
    assert ("restricted" in item, "value" in item) == (restricted, not restricted)


def test_the_options_go_with_each_report(make_node):
    assert "remember" not in report(make_node(FUNCTIONS), "test.arg")
    options = {"remember": False, "master_only": ["a*", "!ab"], "public_grains": ["shard"]}
    assert options.items() <= report(make_node(FUNCTIONS, consul_mine=options), "test.arg").items()


@pytest.mark.parametrize(
    ("value", "told"),
    [
        ({"b": (1, 2.0), "a": None}, {"value": {"b": [1, 2.0], "a": None}}),
        ([{443: "https"}], {"value": [{"443": "https"}], "inexact": True}),
        (b"text", {"value": "text", "inexact": True}),
        (datetime.date(2020, 1, 2), {"value": "2020-01-02", "inexact": True}),
        (2**64, {"value": 2**64, "inexact": True}),
        (b"\xff", {"restricted": True}),
        (float("nan"), {"restricted": True}),
        pytest.param("x" * 512 * 1024, {"restricted": True}, id="large"),
    ],
)
def test_a_value_that_json_would_change_is_left_to_the_master(make_node, value, told):
    item = report(make_node({"f": lambda: value}), "f")["functions"]["f"]
    assert {key: item[key] for key in item.keys() - {"function", "args", "kwargs"}} == told


@pytest.mark.parametrize("enabled", [True, False])
def test_the_agent_is_left_nothing_to_run_when_the_mine_is_disabled(make_node, enabled):
    document = report(make_node(FUNCTIONS, mine_enabled=enabled), "network.ip_addrs", complete=True)
    assert ("value" not in document["functions"]["network.ip_addrs"]) is enabled
