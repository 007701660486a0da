"""Running the programs, and reading why they failed."""

import json

import pytest

from consul_mine_salt import options, programs
from consul_mine_salt.errors import MineError, NeedsMaster, ProgramFailed


@pytest.fixture
def failure(make_node, fake_program, tmp_path):
    """What running a program raises, given its version and how it fails."""

    def run(status, stderr, version="0.3.0"):
        (tmp_path / "said").write_text(stderr)
        fake_program(
            programs.QUERY,
            f"""echo "$1" >>{tmp_path}/runs
            [ "$1" = --version ] && exec echo consul-mine {version}
            cat {tmp_path}/said >&2; exit {status}""",
        )
        with pytest.raises(MineError) as raised:
            programs.run(make_node(), programs.QUERY, "get", [])
        return raised.value

    return run


def as_json(kind, message):
    return json.dumps({"kind": kind, "message": message}) + "\n"


def test_the_kind_decides_and_the_wording_does_not(failure):
    assert isinstance(failure(2, as_json("needs_master", "any words")), NeedsMaster)
    assert type(failure(2, as_json("usage", "no group `needs the Salt master`"))) is ProgramFailed
    denied = failure(4, "a warning\n" + as_json("denied", "no"))
    assert (denied.kind, str(denied)) == ("denied", "a warning\nconsul-mine: error: no")


def test_a_program_that_says_nothing_is_named(failure):
    assert str(failure(101, "")) == "consul-mine ended with status 101"


@pytest.mark.parametrize("said", ["error: unexpected argument", as_json("usage", "unexpected argument")])
def test_an_older_program_gets_one_error_that_names_the_step(failure, said):
    error = str(failure(2, said, version="0.2.0"))
    assert "0.2.0 is older than the Salt extension" in error
    assert "upgrade the consul-mine package" in error
    assert "unexpected argument" in str(failure(2, said, version="0.10.0"))


def test_the_version_is_asked_only_after_a_refusal(failure, make_node, fake_program, tmp_path):
    failure(3, as_json("unavailable", "no Consul"))
    fake_program(programs.QUERY, f'echo "$1" >>{tmp_path}/runs')
    programs.run(make_node(), programs.QUERY, "get", [])
    assert (tmp_path / "runs").read_text() == "get\nget\n"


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
