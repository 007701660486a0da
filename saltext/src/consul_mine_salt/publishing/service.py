"""Takes this host out of service and puts it back, through its agent."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass
from typing import Any

from consul_mine_salt import options, programs
from consul_mine_salt.errors import MineError, ProgramFailed
from consul_mine_salt.node import Node

_ASK_AGAIN_AFTER = 0.5


@dataclass(frozen=True)
class Status:
    """What `consul-mine-agent status` printed, and its complaint if all is not well."""

    facts: dict[str, Any]
    failure: ProgramFailed | None


def status(node: Node, quiet: bool = False) -> Status:
    try:
        printed = programs.run(node, programs.AGENT, "status", ["--out=json"], quiet=quiet)
        current = Status(json.loads(printed), None)
    except ProgramFailed as failure:
        if not failure.output:
            raise
        current = Status(json.loads(failure.output), failure)
    programs.refuse_older(programs.AGENT, current.facts.get("version"))
    return current


def drain(node: Node, reason: object = None, duration: object = None) -> None:
    flags = []
    if reason is not None:
        flags.append(f"--reason={reason}")
    if duration is not None:
        flags.append(f"--for={duration}")
    programs.tell_agent(node, "drain", *flags)


def undrain(node: Node) -> None:
    programs.tell_agent(node, "undrain")


def is_drained_as(drain: dict[str, Any] | None, reason: object, duration: object) -> bool:
    """A time limit that runs already counts as the one asked for, or each highstate would extend it."""
    if drain is None or (reason is not None and drain["reason"] != str(reason)):
        return False
    return (drain["until"] is None) == (duration is None)


def wait_until_ready(node: Node, wait: object) -> None:
    """Only a check that began after this call counts: an earlier one saw the service before its restart."""
    called_at, deadline = time.time(), time.monotonic() + options.seconds("wait", wait)
    while why_not := _why_not_ready(node, called_at):
        if time.monotonic() >= deadline:
            raise MineError(f"{node.id} is not ready after {wait}: {why_not}")
        time.sleep(_ASK_AGAIN_AFTER)


def _why_not_ready(node: Node, since: float) -> str | None:
    try:
        current = status(node)
    except ProgramFailed as failure:
        # The agent may be among what was restarted.
        if failure.kind != "unavailable":
            raise
        return str(failure)
    ready = current.facts["ready"]
    if ready is None:
        raise MineError(f"{node.id} has no readiness check; add `ready` to its agent.yaml")
    if not ready["passing"]:
        return "its readiness check fails"
    if (ready["passed_at"] or 0) < since:
        return "its readiness check has not passed again"
    return None
