"""Salt's own mine, which our files named mine.py hide from the loader."""

from __future__ import annotations

import importlib.util
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import salt.fileclient
import salt.utils.data
from salt.exceptions import SaltException

from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Node
from consul_mine_salt.publishing import definitions
from consul_mine_salt.reading.question import ByFunction, Question


def module(node: Node) -> Any:
    """Salt's execution module. All that it asks of `config.merge` is `mine_functions`."""
    own = {"config.merge": lambda *_: definitions.configured(node)}
    return _load("salt.modules.mine", node, ChainMap(own, cast(Any, node.functions)))


def runner(node: Node) -> Any:
    """Salt's runner."""
    return _load("salt.runners.mine", node, node.functions)


def confirming_module(node: Node) -> Any:
    """Salt's execution module, with writes that wait for the master.

    Salt leaves a write on the minion's event bus and sleeps, so a read could overtake it, and its
    loss would go unseen.
    """
    mine = module(node)
    via_event_bus = mine._mine_send

    def send(load: dict[str, Any], opts: Any) -> bool:
        with _asking_master():
            reply = mine._mine_get(dict(load), opts)
        # For delete and flush, False only means that there was nothing to remove.
        if load["cmd"] == "_mine" and reply is not True:
            raise MineError(f"the Salt master did not store the mine data: {reply!r}")
        if opts.get("multimaster"):
            via_event_bus(load, opts)
        return True

    mine._mine_send = send
    return mine


def ask_master(node: Node, question: Question, reason: str) -> ByFunction:
    """The master's answer, dead hosts and all, under its `mine_get` and `allow_tgt` rules."""
    if node.is_masterless:
        raise MineError(f"{reason}, and this minion has no master")
    mine = runner(node) if node.is_master else module(node)
    with _asking_master():
        answer = mine.get(question.tgt, question.functions, question.tgt_type)
    if not isinstance(answer, dict):
        raise MineError(f"{reason}, and the master answered {answer!r}")
    return {function: answer.get(function, {}) for function in question.functions}


def nodegroups(node: Node, question: Question) -> dict[str, Any]:
    """The definitions that the question may need: the master's, over any of the minion's own."""
    if not question.may_name_nodegroup:
        return {}
    groups = _by_name(node.option("nodegroups"))
    if not node.is_master and not node.is_masterless:
        with _asking_master(), salt.fileclient.get_file_client(node.opts) as client:
            groups.update(_by_name(client.master_opts().get("nodegroups")))
    return groups


def _by_name(groups: Any) -> dict[str, Any]:
    """Salt also takes a list of one-key mappings."""
    return dict(salt.utils.data.repack_dictlist(groups) if isinstance(groups, list) else groups or {})


@contextmanager
def _asking_master() -> Iterator[None]:
    try:
        yield
    except SaltException as error:
        raise MineError(f"could not ask the Salt master: {error}") from None


def _load(name: str, node: Node, functions: object) -> Any:
    """A private copy of a module, so that jobs in other threads keep their own globals."""
    spec = importlib.util.find_spec(name)
    if spec is None or spec.loader is None:
        raise MineError(f"this Salt has no {name}")
    loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    vars(loaded).update(__opts__=node.opts, __salt__=functions, __context__=node.context)
    return loaded
