"""What `mine.get` asks the program and the master, and what it makes of their answers."""

import json

import pytest

from consul_mine_salt import stock
from consul_mine_salt.errors import MineError, NeedsMaster
from consul_mine_salt.reading import query, read
from consul_mine_salt.reading.question import Question
from consul_mine_salt.reading.rules import Rules


@pytest.mark.parametrize(
    ("fun", "functions", "nested"),
    [
        ("a", ["a"], False),
        (" a ", ["a"], False),
        ("a,a", ["a"], False),
        ("a, b", ["a", "b"], True),
        ("a,", ["a"], True),
        (["a"], ["a"], True),
        ([" a", 7], ["a", "7"], True),
        (7, ["7"], False),
    ],
)
def test_function_names_as_people_type_them(fun, functions, nested):
    question = Question.parse("*", fun, None)
    assert (question.functions, question.nested) == (functions, nested)


@pytest.mark.parametrize("fun", ["", " , ", [], None, True, {"a": 1}, [["a"]]])
def test_what_is_no_function_name_is_refused(fun):
    with pytest.raises(MineError, match="fun is"):
        Question.parse("*", fun, None)


RULES = {
    "include_down": [{"fun": "ca_*"}, {"tgt": "roles:zk", "fun": "ip"}, {"tgt": ["db1", "db2"]}],
    "live_only": [{"tgt": "role:web"}],
}


@pytest.mark.parametrize(
    ("options", "tgt", "function", "expected"),
    [
        ({}, "*", "ip", False),
        (RULES, "*", "ca_cert", True),
        (RULES, "role:web", "ca_cert", False),
        (RULES, "roles:zk", "ip", True),
        (RULES, "roles:zk", "other", False),
        (RULES, "G@roles:zk", "ip", False),
        (RULES, ["db1", "db2"], "any", True),
        (RULES, "db1,db2", "any", True),
        ({"include_down": [{"tgt": "*"}]}, "web*", "ip", False),
        ({"include_down": {"fun": "ip"}}, "*", "ip", True),
        ({"include_down": True, "live_only": [{"fun": "ip"}]}, "*", "ip", False),
        ({"include_down": True, "live_only": [{"fun": "ip"}]}, "*", "key", True),
    ],
)
def test_rules(make_node, options, tgt, function, expected):
    assert Rules.of(make_node(consul_mine=options)).includes_down(tgt, function) is expected


@pytest.mark.parametrize(
    "rule", [{}, {"function": "a"}, {"fun": None}, {"tgt": None}, "ca_cert", [{"fun": "a"}]]
)
def test_a_mistyped_rule_is_an_error_and_not_a_rule_for_everything(make_node, rule):
    with pytest.raises(MineError, match="consul_mine:include_down has"):
        Rules.of(make_node(consul_mine={"include_down": [rule]}))


@pytest.fixture
def runs(monkeypatch):
    """The (flags, target, functions) of each `get`. web1 and web2 answer, but not for pillar."""
    seen = []

    def run(node, program, subcommand, arguments, stdin="", **_):
        if "--tgt-type=pillar" in arguments:
            raise NeedsMaster("no pillar here")
        ordinary = ("--out", "--tgt-type", "--min-hosts")
        flags = [word for word in arguments[: arguments.index("--")] if not word.startswith(ordinary)]
        seen.append((flags, stdin, arguments[-1]))
        names = arguments[-1].split(",")
        values, restricted = dict.fromkeys(names, {"web1": [], "web2": [2]}), dict.fromkeys(names, [])
        return json.dumps({"values": values, "restricted": restricted, "warnings": []})

    monkeypatch.setattr(query, "run", run)
    return seen


def test_a_plain_question_needs_no_flag_that_a_released_program_lacks(make_node, runs):
    read.get(make_node(), "*", "a,b", "glob", include_down=False, strict=False)
    assert runs == [([], "*", "a,b")]


def test_rules_apply_to_each_function_and_the_argument_beats_them(make_node, runs):
    node = make_node(consul_mine=RULES)
    assert list(read.get(node, "*", "ca_cert,ip", "glob")) == ["ca_cert", "ip"]
    read.get(node, "role:web", "ip", "grain", include_down="True")
    assert runs == [
        ([], "*", "ip"),
        (["--include-down"], "*", "ca_cert"),
        (["--include-down"], "role:web", "ip"),
    ]


def test_arguments_beat_the_options_for_datacenters(make_node, runs):
    node = make_node(consul_mine={"datacenter": ["a", "b"], "allow_partial": True})
    read.get(node, "*", "f", "glob")
    read.get(node, "*", "f", "glob", datacenter="all", allow_partial=False, strict=True)
    assert [flags for flags, *_ in runs] == [
        ["--datacenter=a,b", "--allow-partial=true"],
        ["--datacenter=all", "--allow-partial=false", "--strict"],
    ]


def test_a_pillar_target_reads_only_the_hosts_that_the_master_names(make_node, runs, monkeypatch):
    monkeypatch.setattr(stock, "ask_master", lambda *_: {"f": {"web2": "old", "dead": "old"}})
    assert read.get(make_node(), "colour:green", "f", "pillar") == {"web2": [2]}
    assert runs == [([], "dead\nweb2", "f")]


def test_an_empty_value_does_not_count_when_it_is_skipped(make_node, runs):
    with pytest.raises(MineError, match="1 matching host"):
        read.get(make_node(), "*", "f", "glob", min_hosts=2, skip_empty=True)
