"""The arguments of `mine.get`, and the rules that cover a call."""

import os

import pytest
import yaml

from consul_mine_salt.errors import MineError
from consul_mine_salt.reading import question as questions
from consul_mine_salt.reading.calls import Call
from consul_mine_salt.reading.question import Question, parse_target
from consul_mine_salt.reading.rules import Decision, Rule, Rules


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


def test_a_comma_parts_globs_only_where_this_salt_does(monkeypatch):
    assert parse_target("web[1,2]", None) == ("web[1,2]", "glob")
    assert parse_target(["web1", 7], None) == (["web1", "7"], "list")
    monkeypatch.setattr(questions, "_COMMAS_PART_GLOBS", False)
    assert [parse_target(tgt, None)[1] for tgt in ("web[1,2]", "a,b", "web*")] == ["pcre", "pcre", "glob"]


RULES = {
    "include_down": [{"fun": "ca_*"}, {"tgt": "roles:zk", "fun": "ip"}, {"tgt": ["db1", "db2"]}],
    "live_only": [{"tgt": "G@role:web"}],
}
EVERY_CALL_BUT_ONE = {"include_down": True, "live_only": [{"fun": "ip"}]}


@pytest.mark.parametrize(
    ("options", "call", "expected"),
    [
        ({}, ("*", "glob", "ip"), None),
        (RULES, ("*", "glob", "ca_cert"), True),
        (RULES, ("role:web", "grain", "ca_cert"), False),
        (RULES, ("role:web", "grain", "ca_cert", True), True),
        (RULES, ("role:web", "pillar", "ip"), None),
        (RULES, ("roles:zk", "grain", "ip"), True),
        (RULES, ("roles:zk", "grain", "other"), None),
        (RULES, (" G@roles:zk", "compound", "ip"), True),
        (RULES, ("G@roles:zk and a*", "compound", "ip"), None),
        (RULES, (["db2", "db1"], "list", "any"), True),
        (RULES, ("L@db1,db2", "compound", "any"), True),
        ({"live_only": [{"tgt": "G@a:b  and c"}]}, (["G@a:b", "and", "c"], "compound", "ip"), False),
        ({"include_down": [{"tgt": "*"}]}, ("web*", "glob", "ip"), None),
        ({"include_down": {"fun": "ip"}}, ("*", "glob", "ip"), True),
        (EVERY_CALL_BUT_ONE, ("*", "glob", "ip"), False),
        (EVERY_CALL_BUT_ONE, ("*", "glob", "key"), True),
    ],
)
def test_rules(make_node, options, call, expected):
    assert Rules.of(make_node(consul_mine=options)).decide(Call.of(*call)).include_down is expected


@pytest.mark.parametrize(
    "rule", [{}, {"function": "a"}, {"fun": None}, {"tgt": None}, "ca_cert", [{"fun": "a"}], {"min_hosts": 1}]
)
def test_a_mistyped_rule_is_an_error_and_not_a_rule_for_everything(make_node, rule):
    with pytest.raises(MineError, match="rule 1 of consul_mine:include_down is"):
        Rules.of(make_node(consul_mine={"include_down": [rule]}))


@pytest.mark.parametrize("tgt", ["role:web", "it's", "{{ 7 * 7 }}", "{% raw %}", "\x1b[2J\n", "no", "ü"])
def test_a_printed_rule_reads_back_and_is_safe_to_paste_into_pillar(tgt):
    text = str(Rule("ip", tgt))
    assert yaml.safe_load(text) == {"tgt": tgt, "fun": "ip"}
    assert text.isprintable() and text.count("{") == 1


def test_a_running_master_takes_the_rules_that_its_files_have_now(make_node, tmp_path):
    (tmp_path / "master").write_text("timeout: 5")
    (tmp_path / "master.d").mkdir()
    at_start = {"live_only": [{"fun": "ip"}]}
    master = make_node(__role="master", conf_file=str(tmp_path / "master"), consul_mine=at_start)

    def decision_after(text, time):
        (tmp_path / "master.d/rules.conf").write_text(text)
        os.utime(tmp_path / "master.d/rules.conf", (time, time))
        return Rules.of(master).decide(Call.of("*", "glob", "ip"))

    edited = "consul_mine: {include_down: [{fun: ip, min_hosts: 3}]}"
    assert decision_after(edited, 1) == Decision(True, "rule", 3)
    assert decision_after("consul_mine: [broken", 2) == Decision(False, "rule")
