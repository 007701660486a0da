"""Reads why a program failed. No I/O."""

from __future__ import annotations

import json
import re

from consul_mine_salt.errors import NeedsMaster, ProgramFailed, TooOld

# Version 0.1 ignores CONSUL_MINE_ERRORS, so its exit code and one phrase stand in for the kind.
_KIND_OF_EXIT = {1: "no", 2: "usage", 3: "unavailable", 4: "denied"}
_NEEDS_MASTER = "needs the Salt master"

# How a program refuses a flag, a command, or a key of `import`, that came after its time.
_NOT_KNOWN = re.compile(
    r"(?:unexpected argument '(?=--)|unrecognized subcommand '|unknown field `)(?P<name>[\w-]+)"
)


def of_program(program: str, status: int, stderr: str, stdout: str) -> ProgramFailed:
    kind, message = _kind_and_message(program, status, stderr.strip())
    if kind == "needs_master":
        return NeedsMaster(message, kind, stdout)
    unknown = _NOT_KNOWN.search(message)
    # An unknown key in a config file is the file's fault, and its message names the file.
    if kind == "usage" and unknown and ".yaml" not in message:
        return TooOld.lacking(program, unknown["name"])
    return ProgramFailed(message, kind, stdout)


def _kind_and_message(program: str, status: int, stderr: str) -> tuple[str, str]:
    *warnings, last = stderr.split("\n")
    try:
        failure = json.loads(last)
        return failure["kind"], "\n".join([*warnings, f"{program}: error: {failure['message']}"])
    except (ValueError, TypeError, KeyError):
        kind = "needs_master" if _NEEDS_MASTER in stderr else _KIND_OF_EXIT.get(status, "unknown")
        return kind, stderr or f"{program} ended with status {status}"
