"""Which of Salt's values stay with the master."""

import json
import re

import jinja2
import pytest

from consul_mine_salt.errors import MineError
from consul_mine_salt.publishing import from_master, privacy
from consul_mine_salt.publishing.entry import Entry
from consul_mine_salt.publishing.minion_report import MinionReport
from harness import ROOT

TOKEN = "0b7f6e0a-made-up"
KEY = "-----BEGIN EC PRIVATE KEY-----"
SECRETS = [
    Entry("swarm_token", "cmd.run", value="hidden"),
    Entry("db_pass", "cmd.run", value="hidden"),
    Entry("x", "vault.read_secret", value="hidden"),
    Entry("x", "pillar.get", ["db:password"], value="hidden"),
    Entry("x", "grains.get", kwargs={"key": "db_pass"}, value="hidden"),
    Entry("x", "f", value={"db": [{"Password": "hidden"}]}),
    Entry("x", "f", value=[f"{KEY}hidden"]),
    Entry("x", "f", value={"a": f"{KEY}hidden".encode()}),
    Entry("x", "f", value={"postgres://app:hidden@db/app": 1}),
    Entry("x", "f", value="redis://:hidden@db"),
    Entry("x", "f", value="jdbc:mysql://db/app?user=a&password=hidden"),
    Entry("x", "file.read", value=f"hidden {TOKEN}\n"),
    Entry("x", "grains.items", value={"dsn": "postgres://app:hidden@db/app"}),
    Entry("x", "grains.items", value={"db_pass": "hidden"}),
    Entry("docker.ps", "docker.ps", value="hidden"),
]
HARMLESS = [
    Entry("x", "f", value=["https://db:5432/a@b", "ssh://git@host/repo", "-----BEGIN CERTIFICATE-----"]),
    Entry("bypass", "f", value={"pass": 12, "password": "", "alerts": ["SshPasswordFailures"]}),
    # The agent judges these two.
    Entry("x", "grains.items", value={"num_tokens": 16}),
    Entry("x", "ssh.host_keys", value={"ecdsa": KEY}),
    Entry("api_token", "api_token", value="for every reader", as_given=True),
]
# For the extension and for the formula's Jinja alike: the setting, a name, and whether it is kept.
MASTER_ONLY = [
    (None, "api_token", False),
    ("*_token", "api_token", True),
    ("*_token, *_key", "api_token", True),
    ("*_token, *_key", "api_key", True),
    ("*_token, *_key", "api", False),
    (["a", "b,c ,"], "c", True),
    ([101], "101", True),
    (101, "101", True),
    ("Api*", "api", False),
    ("db[12]", "db2", True),
    (["*_token", "!csrf_token"], "csrf_token", False),
    ("!csrf_*, *_token", "csrf_token", False),
    ("!csrf_*, *_token", "api_token", True),
]


@pytest.fixture
def report(make_node):
    def of(entry, master_only=None, **config):
        made = MinionReport(make_node(consul_mine={"token": TOKEN, "master_only": master_only}, **config))
        made.add(entry)
        return made

    return of


@pytest.mark.parametrize("entry", SECRETS)
def test_a_secret_leaves_only_a_marker_unless_it_is_excepted(report, entry):
    assert report(entry).functions == {entry.name: {"function": entry.function, "restricted": True}}
    assert report(entry).failures == []
    item = report(entry, [f"!{entry.name}"]).functions[entry.name]
    assert item["public"] and "hidden" in json.dumps(item["value"])


@pytest.mark.parametrize("entry", HARMLESS)
def test_other_values_go_whole(report, entry):
    assert report(entry).functions[entry.name]["value"] == entry.value


def test_a_value_as_given_is_left_to_the_agents_filter_unless_json_would_change_it(report):
    assert "version" not in report(Entry("x", "x", value={"443": 1}, as_given=True)).document
    inexact = report(Entry("x", "x", value={443: 1}, as_given=True))
    assert (inexact.document["version"], inexact.functions["x"]["inexact"]) == (2, True)


def test_with_no_master_a_secret_fails_and_names_the_line(report):
    made = report(SECRETS[0], file_client="local")
    assert "add '!swarm_token' to consul_mine:master_only" in made.failures[0]
    assert "hidden" not in json.dumps([made.document, made.failures])


@pytest.mark.parametrize(
    "config",
    [
        {"mine_functions": {"x": []}, "pillar": {"mine_functions": {"x": {"allow_tgt": "db*"}}}},
        {"pillar": {"_errors": ["no such file"]}},
    ],
)
def test_an_exception_does_not_lift_what_pillar_may_restrict(report, config):
    assert report(Entry("x", "f", value=1), ["!x"], **config).functions["x"]["restricted"]


def test_an_error_that_shows_a_secret_is_not_passed_on(report):
    made = report(Entry("x", "f", error="cannot reach postgres://app:hidden@db"))
    assert "hidden" not in made.functions["x"]["error"]


@pytest.mark.parametrize(
    ("acl", "expected"),
    [
        ({".*": ["network.*"]}, True),
        ({"^.+$": ["test", "net"], "db.*": [".*"]}, True),
        ({".*": ["grains.*"]}, False),
        # A minion of another name may join.
        ({"web.*": [".*"]}, False),
        ({".*": "network.*"}, False),
        ({".*": ["*"]}, False),
        ({}, False),
        (None, False),
    ],
)
def test_a_name_is_open_only_if_the_acl_gives_it_to_every_minion(acl, expected):
    assert from_master.is_open("network.ip_addrs", from_master.open_to_all({"mine_get": acl})) is expected
    assert from_master.is_open("network.ip_addrs", from_master.open_to_all({}))


@pytest.fixture(scope="module")
def macros():
    def fail(message):
        raise MineError(message)

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ROOT / "states"), extensions=["jinja2.ext.do"]
    )
    environment.globals["raise"] = fail
    environment.filters.update(regex_escape=re.escape, traverse=None, yaml=None, json=None)
    environment.tests.update(match=lambda text, rx: bool(re.match(rx, text)), list=lambda v: type(v) is list)
    return environment.get_template("consul_mine/populate/values.jinja").module


@pytest.mark.parametrize(("setting", "name", "kept"), MASTER_ONLY)
def test_python_and_jinja_read_master_only_alike(make_node, macros, setting, name, kept):
    globs = make_node(consul_mine={"master_only": setting}).names("consul_mine:master_only")
    assert (privacy.is_listed(name, globs), bool(macros.is_master_only(name, setting))) == (kept, kept)


@pytest.mark.parametrize("setting", [True, {"a": 1}, [["a"]], [None]])
def test_both_refuse_another_shape(make_node, macros, setting):
    with pytest.raises(MineError, match="give a name, or a list of names"):
        make_node(consul_mine={"master_only": setting}).names("consul_mine:master_only")
    with pytest.raises(MineError, match="give a name, or a list of names"):
        macros.is_master_only("a", setting)
