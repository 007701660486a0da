"""A Salt module for consul-mine-agent: the call comes on standard input, so that `ps` shows no argument."""

import json
import sys

from salt.exceptions import CommandExecutionError


def call() -> object:
    wanted = json.load(sys.stdin.buffer)
    functions = globals()["__salt__"]
    if wanted["function"] not in functions:
        raise CommandExecutionError(f"'{wanted['function']}' is not available.")
    return functions[wanted["function"]](*wanted["args"], **wanted["kwargs"])
