"""Runs consul-mine and consul-mine-agent."""

from __future__ import annotations

import json
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence

from consul_mine_salt import options
from consul_mine_salt.errors import MineError, NeedsMaster, ProgramFailed
from consul_mine_salt.node import Node

log = logging.getLogger(__name__)

QUERY = "consul-mine"
AGENT = "consul-mine-agent"

# The programs must be of this version or a later one.
VERSION = (0, 3)

_DEFAULT_TIMEOUT = 10.0
# A program that gives up by itself names the cause, so it gets this long to do so before it is killed.
_TIME_TO_EXPLAIN = 5.0
_WITHOUT_TIMEOUT_FLAG = ("check", "policy")

_TOKEN, _TOKEN_FILE = "CONSUL_HTTP_TOKEN", "CONSUL_HTTP_TOKEN_FILE"
# The first that is set counts. The dotted names are those that Salt's own consul module also takes.
_CREDENTIALS = (
    ("consul_mine:token", _TOKEN),
    ("consul.token", _TOKEN),
    ("consul:token", _TOKEN),
    ("consul.token_file", _TOKEN_FILE),
    ("consul:token_file", _TOKEN_FILE),
)


def tell_agent(
    node: Node, subcommand: str, *arguments: str, document: object = None, timeout: float | None = None
) -> None:
    """Returns once Consul has the change."""
    run(node, AGENT, subcommand, arguments, "" if document is None else json.dumps(document), timeout=timeout)


def locate(program: str) -> str:
    path = shutil.which(program)
    if path is None:
        raise MineError(f"{program} is not on Salt's PATH; install the consul-mine package")
    return path


def environment(node: Node, extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Salt's environment, then its options, then `extra`. Any user could read them on a command line."""
    given = {
        "CONSUL_HTTP_ADDR": node.option("consul.url") or node.option("consul:url"),
        "CONSUL_MINE_PREFIX": node.option("consul_mine:prefix") or node.option("consul_mine:agent:prefix"),
        "CONSUL_MINE_STATE_DIR": node.option("consul_mine:state_dir"),
        **_credential(node),
    }
    env = dict(os.environ)
    for layer in (given, extra or {}):
        settings = {name: str(value) for name, value in layer.items() if value}
        # The programs prefer a token file, so one from a lower layer would beat this token.
        if _TOKEN in settings:
            env.pop(_TOKEN_FILE, None)
        env.update(settings)
    return env


def _credential(node: Node) -> dict[str, object]:
    for option, variable in _CREDENTIALS:
        if value := node.option(option):
            return {variable: value}
    return {_TOKEN: node.option("consul_mine:acl_token")} if node.is_master else {}


def run(
    node: Node,
    program: str,
    subcommand: str,
    arguments: Sequence[str],
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    *,
    wait: float = 0,
    quiet: bool = False,
    timeout: object = None,
) -> str:
    """A program's standard output. Raises ProgramFailed if it exits nonzero.

    `env` is laid over Salt's options. `wait` is the seconds that the arguments tell the program to
    wait, which come on top of `timeout`, by default `consul_mine:timeout`. Its warnings are logged,
    unless `quiet`.
    """
    timeout = timeout or node.option("consul_mine:timeout")
    seconds = _DEFAULT_TIMEOUT if timeout is None else options.seconds("consul_mine:timeout", timeout)
    flags = [] if timeout is None or subcommand in _WITHOUT_TIMEOUT_FLAG else [f"--timeout={timeout}"]
    try:
        done = subprocess.run(
            [locate(program), subcommand, *flags, *arguments],
            input=stdin,
            env={**environment(node, env), "CONSUL_MINE_ERRORS": "json"},
            capture_output=True,
            encoding="utf-8",
            timeout=seconds + wait + _TIME_TO_EXPLAIN,
            check=False,
        )
    except subprocess.TimeoutExpired:
        message = f"{program} {subcommand} outlasted consul_mine:timeout ({seconds:g} s), and was killed"
        raise ProgramFailed(message, "unavailable") from None
    except (OSError, ValueError) as error:
        raise MineError(f"could not run {program}: {error}") from None
    if done.returncode != 0:
        raise _failure(program, done)
    for line in done.stderr.splitlines():
        log.log(logging.DEBUG if quiet else logging.WARNING, "%s", line)
    return done.stdout


def _failure(program: str, done: subprocess.CompletedProcess[str]) -> ProgramFailed:
    *warnings, last = done.stderr.strip().split("\n")
    try:
        failure = json.loads(last)
        kind, message = failure["kind"], "\n".join([*warnings, f"{program}: error: {failure['message']}"])
    except (ValueError, TypeError, KeyError):
        kind, message = "unknown", done.stderr.strip() or f"{program} ended with status {done.returncode}"
    # An older program refuses what it does not know, so its version is asked only then.
    if kind in ("usage", "unknown"):
        refuse_older(program)
    return (NeedsMaster if kind == "needs_master" else ProgramFailed)(message, kind, done.stdout)


def refuse_older(program: str, version: str | None = None) -> None:
    """Raises if the program is older than this extension. It is asked for its version, if none is given."""
    if version is None:
        try:
            command = [locate(program), "--version"]
            version = subprocess.check_output(command, text=True, timeout=_TIME_TO_EXPLAIN)
        except (OSError, ValueError, subprocess.SubprocessError):
            return
    found = re.search(r"(\d+)\.(\d+)\.\d+", version)
    if found and (int(found[1]), int(found[2])) < VERSION:
        raise MineError(
            f"{program} {found[0]} is older than the Salt extension, which needs {VERSION[0]}.{VERSION[1]}; "
            "upgrade the consul-mine package on this host, and restart its agent"
        )
