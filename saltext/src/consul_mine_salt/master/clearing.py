"""Takes out of Consul what a `cache.clear_*` runner took out of Salt's mine.

Only a host writes its own keys, so each minion is asked to delete its values. One that does not
answer is asked again, until it does or Salt's mine has the name anew.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from consul_mine_salt.master import files, minions, presence
from consul_mine_salt.node import Node

log = logging.getLogger(__name__)

_ONE_FUNCTION = "runner.cache.clear_mine_func"
_ALL_FUNCTIONS = ("runner.cache.clear_mine", "runner.cache.clear_all")
_PARAMETERS = ("tgt", "tgt_type", "clear_mine_func_flag")


@dataclass
class _Pending:
    # The runners' calls that have yet to be matched to minions: [tgt, tgt_type, a function or null for all].
    calls: list[list[Any]] = field(default_factory=list)
    # The names that each minion has yet to delete.
    names: dict[str, list[str]] = field(default_factory=dict)


def note(node: Node, job: Mapping[str, Any]) -> bool:
    """Takes the data of any runner's return event. True if that runner cleared something of the mine."""
    if job.get("fun") not in (_ONE_FUNCTION, *_ALL_FUNCTIONS) or job.get("return") is not True:
        return False
    words = list(job.get("fun_args") or [])
    keywords = words.pop() if words and isinstance(words[-1], Mapping) else {}
    call = {**dict(zip(_PARAMETERS, words)), **keywords}  # noqa: B905
    function = str(call.get("clear_mine_func_flag")) if job["fun"] == _ONE_FUNCTION else None
    with _open(node) as pending:
        pending.calls.append([call.get("tgt"), call.get("tgt_type", "glob"), function])
    return True


def carry_out(node: Node, retries: minions.Retries, env: Mapping[str, str]) -> None:
    with _open(node) as pending:
        calls = list(pending.calls)
    if calls:
        _match(node, calls, retries, env)
    with _open(node) as pending:
        due = {minion: pending.names[minion] for minion in retries.take_due(pending.names.keys())}
    if not due:
        return
    left = _delete(node, due)
    with _open(node) as pending:
        pending.names = {id_: names for id_, names in {**pending.names, **left}.items() if names}


def _match(node: Node, calls: list[list[Any]], retries: minions.Retries, env: Mapping[str, str]) -> None:
    hosts = presence.report(node, env=env)
    with _open(node) as pending:
        del pending.calls[: len(calls)]
        for tgt, tgt_type, function in calls:
            for minion in hosts.keys() & minions.matching(node, tgt, tgt_type):
                names = {name for name in hosts[minion]["functions"] if function in (None, name)}
                pending.names[minion] = sorted(names.union(pending.names.get(minion, ())))
                retries.reset(minion)


def _delete(node: Node, due: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Returns the names that each minion still has to delete."""
    mines = minions.cached_mines(node, list(due), "list")
    left = {id_: [name for name in due[id_] if id_ in mines and name not in mines[id_]] for id_ in due}
    for name in sorted({name for names in left.values() for name in names}):
        holders = [minion for minion in left if name in left[minion]]
        for minion, returned in minions.ask(node, holders, "list", "consul_mine.delete", fun=name).items():
            if not returned.failed:
                left[minion].remove(name)
    if late := sorted(minion for minion in left if left[minion]):
        log.warning("Consul keeps cleared mine data until these minions delete it: %s", ", ".join(late))
    return left


def _open(node: Node) -> AbstractContextManager[_Pending]:
    return files.editing(Path(node.opts["cachedir"], "consul_mine_clearing.json"), _Pending)
