"""Publish to the mine in Consul, withdraw from it, and wait for hosts to appear in it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from consul_mine_salt import read
from consul_mine_salt.entry import Entry
from consul_mine_salt.errors import MineError
from consul_mine_salt.min_hosts import MinHosts
from consul_mine_salt.node import Node
from consul_mine_salt.question import Question
from consul_mine_salt.values import plain
from consul_mine_salt.write import Writer

__context__: dict[str, Any]
__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: dict[str, Any]
__salt__: dict[str, Any]

_NO_VALUE = object()
_RESTRICTED = {"restricted": True}


def present(
    name: str,
    value: object = _NO_VALUE,
    mine_function: str | None = None,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    allow_tgt: object = None,
    allow_tgt_type: str | None = None,
) -> dict[str, Any]:
    """Publish ``value``, or else the result of ``mine_function`` (by default ``name``).

    The function runs under ``test=True`` too, to see whether its result has changed.

    .. code-block:: yaml

        kernel:
          consul_mine.present:
            - mine_function: grains.get
            - args: [kernelrelease]
    """
    if value is not _NO_VALUE and (mine_function or args or kwargs):
        return _result(name, False, "Give either value, or mine_function with its args and kwargs")
    if not isinstance(args or [], list) or not isinstance(kwargs or {}, dict):
        return _result(name, False, "args must be a list, and kwargs a mapping")
    node = _node()
    entry = Entry(
        str(name), mine_function or name, args or (), kwargs or {}, allow_tgt, allow_tgt_type, value
    )
    if value is _NO_VALUE:
        entry = entry.run(node)
    if entry.error:
        return _result(name, False, f"The mine function {name} failed: {entry.error}")
    try:
        return _publish(node, entry)
    except MineError as error:
        return _result(name, False, str(error))
    except ValueError as error:
        return _result(name, False, f"{name} cannot go to Consul: {error}")


def absent(name: str) -> dict[str, Any]:
    """Withdraw this host's value of ``name``. One that is in ``mine_functions`` comes back."""
    node = _node()
    try:
        published = _published(node, str(name))
        if not __opts__["test"]:
            # Also when Consul has none: the master, or an agent that is held back, may have one.
            Writer(node).delete(name)
    except MineError as error:
        return _result(name, False, str(error))
    if published is None:
        return _result(name, True, f"{name} is not published")
    return _changed(name, "withdrawn")


def wait_for(
    name: str,
    mine_function: object,
    tgt: object = None,
    tgt_type: str = "glob",
    min_hosts: int = 1,
    wait: str | float = "5m",
    exclude_minion: bool = False,
) -> dict[str, Any]:
    """Wait until ``min_hosts`` live hosts of ``tgt`` (by default ``name``) have ``mine_function``.

    .. code-block:: yaml

        role:db:
          consul_mine.wait_for:
            - tgt_type: grain
            - mine_function: network.ip_addrs
            - min_hosts: 3
            - wait: 2m
    """
    try:
        question = Question.parse(name if tgt is None else tgt, mine_function, tgt_type)
        minimum = MinHosts.parse(min_hosts, wait)
        if not __opts__["test"]:
            read.from_consul(_node(), question, minimum, exclude_minion)
        elif shortfall := minimum.shortfall(read.live_answer(_node(), question, MinHosts(), exclude_minion)):
            return _result(name, None, f"Would wait: {shortfall}")
    except MineError as error:
        return _result(name, False, str(error))
    return _result(name, True, f"At least {min_hosts} matching host(s) have {', '.join(question.functions)}")


def _publish(node: Node, entry: Entry) -> dict[str, Any]:
    # Consul's copy cannot be compared with a value that the agent filters or that has allow_tgt,
    # so the minion keeps a digest of what it last sent and what that became.
    receipt_key = f"consul_mine.present:{entry.name}"
    before = _published(node, entry.name)
    same = __salt__["data.get"](receipt_key) == _digest(entry.for_master(), before)
    if not entry.allow_tgt:
        same = same or _digest(before) == _digest({"value": entry.value})
    if not __opts__["test"]:
        # Sent even when Consul has it, since the master may not.
        Writer(node).send(entry)
        after = _published(node, entry.name)
        if after is None:
            raise MineError(
                f"the agent took {entry.name}, but Consul has none for {node.id}: "
                "see whether `consul-mine-agent status` shows this id and prefix"
            )
        __salt__["data.update"](receipt_key, _digest(entry.for_master(), after))
        if after != _RESTRICTED:
            same = _digest(before) == _digest(after)
    if same:
        return _result(entry.name, True, f"{entry.name} is published")
    return _changed(entry.name, "published" if before is None else "updated")


def _published(node: Node, name: str) -> Mapping[str, Any] | None:
    report = read.live_report(node, Question.parse([node.id], [name], "list"), MinHosts())
    if node.id in report.values[name]:
        return {"value": report.values[name][node.id]}
    return _RESTRICTED if report.restricted[name] else None


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(plain(parts), sort_keys=True).encode()).hexdigest()


def _node() -> Node:
    return Node(__opts__, __salt__, __context__, __grains__, __pillar__)


def _changed(name: str, how: str) -> dict[str, Any]:
    """Values stay out of the changes, which end up in the job cache."""
    if __opts__["test"]:
        return _result(name, None, f"{name} would be {how}", {name: how})
    return _result(name, True, f"{name} was {how}", {name: how})


def _result(name: str, result: bool | None, comment: str, changes: object = None) -> dict[str, Any]:
    return {"name": name, "result": result, "comment": comment, "changes": changes or {}}
