"""A Salt module for consul-mine-agent: the call comes on standard input, so that `ps` shows no argument."""

import json
import sys

import salt.utils.args
from salt.exceptions import CommandExecutionError


def call(**about_job: object) -> object:
    wanted = json.load(sys.stdin.buffer)
    functions = globals()["__salt__"]
    if wanted["function"] not in functions:
        raise CommandExecutionError(f"'{wanted['function']}' is not available.")
    function = functions[wanted["function"]]
    # As on the command line, where `cmd.run` takes the job's id to mean that it may use a shell.
    if salt.utils.args.get_function_argspec(function).keywords:
        wanted["kwargs"].update(about_job)
    return function(*wanted["args"], **wanted["kwargs"])
