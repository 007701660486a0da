"""Running the programs, and reading why they failed."""

import json

import pytest

from consul_mine_salt import failures, options, programs
from consul_mine_salt.errors import MineError, NeedsMaster, ProgramFailed, TooOld


def failure(status, stderr):
    return failures.of_program("consul-mine", status, stderr, "")


def as_json(kind, message):
    return json.dumps({"kind": kind, "message": message}) + "\n"


def test_the_kind_decides_and_the_wording_does_not():
    assert isinstance(failure(2, as_json("needs_master", "any words")), NeedsMaster)
    assert type(failure(2, as_json("usage", "no group `needs the Salt master`"))) is ProgramFailed
    denied = failure(4, "a warning\n" + as_json("denied", "no"))
    assert (denied.kind, str(denied)) == ("denied", "a warning\nconsul-mine: error: no")


def test_a_released_program_is_read_by_its_phrase_and_exit_code():
    assert isinstance(failure(2, "consul-mine: error: I@a:b needs the Salt master\n"), NeedsMaster)
    assert [failure(status, "why").kind for status in (1, 2, 3, 4)] == [
        "no",
        "usage",
        "unavailable",
        "denied",
    ]
    assert str(failure(-9, "")) == "consul-mine ended with status -9"


@pytest.mark.parametrize(
    ("said", "lacks"),
    [
        ("error: unexpected argument '--include-down' found\n\nUsage: ...", "--include-down"),
        ("error: unrecognized subcommand 'drain'\n", "drain"),
        ("consul-mine-agent: error: unknown field `remember`, expected one of `grains`", "remember"),
    ],
)
def test_a_program_that_lacks_a_feature_says_what_to_upgrade(said, lacks):
    error = failure(2, said)
    assert isinstance(error, TooOld)
    assert f"too old for `{lacks}`; upgrade the consul-mine package" in str(error)


def test_a_mistyped_config_key_is_not_blamed_on_the_version():
    assert not isinstance(failure(2, "error: /etc/consul-mine/query.yaml: unknown field `prefx`"), TooOld)


def test_a_failure_keeps_what_was_printed(make_node, fake_program):
    say_kind = """printf '{"kind": "%s", "message": ""}' "$CONSUL_MINE_ERRORS" >&2"""
    fake_program(programs.AGENT, f"echo out; {say_kind}; exit 1")
    with pytest.raises(ProgramFailed) as raised:
        programs.run(make_node(), programs.AGENT, "status", [])
    assert (raised.value.kind, raised.value.output) == ("json", "out\n")


def test_a_program_that_ignores_its_timeout_is_killed(make_node, fake_program, monkeypatch):
    monkeypatch.setattr(programs, "_TIME_TO_EXPLAIN", 0)
    fake_program(programs.QUERY, "exec sleep 60")
    with pytest.raises(ProgramFailed, match="outlasted consul_mine:timeout"):
        programs.run(make_node(consul_mine={"timeout": "50ms"}), programs.QUERY, "get", [])


@pytest.mark.parametrize(
    ("options", "extra", "token", "file"),
    [
        ({}, None, None, "/inherited"),
        ({"consul": {"token_file": "/own"}}, None, None, "/own"),
        ({"consul": {"token": "shared"}}, None, "shared", None),
        ({"consul": {"token": "shared"}, "consul_mine": {"token": "granted"}}, None, "granted", None),
        ({"consul": {"token_file": "/own"}}, {"CONSUL_HTTP_TOKEN": "caller's"}, "caller's", None),
    ],
)
def test_the_nearest_token_wins(make_node, monkeypatch, options, extra, token, file):
    monkeypatch.delenv("CONSUL_HTTP_TOKEN", raising=False)
    monkeypatch.setenv("CONSUL_HTTP_TOKEN_FILE", "/inherited")
    env = programs.environment(make_node(**options), extra)
    assert (env.get("CONSUL_HTTP_TOKEN"), env.get("CONSUL_HTTP_TOKEN_FILE")) == (token, file)


@pytest.mark.parametrize("text", [90, 90.0, "90", " 90s", "1m30s", "1m 30s", "1.5m", "1 minute 30000ms"])
def test_durations_read_as_the_flags_do(text):
    assert options.seconds("wait", text) == 90


@pytest.mark.parametrize("text", ["", "soon", -1, True, "1m30", "5x", "nan", "1e30", "999w"])
def test_a_bad_duration_is_named(text):
    with pytest.raises(MineError, match="wait is"):
        options.seconds("wait", text)
