"""Fires `consul_mine/watch/<name>` when hosts join a target, leave it, or change their value.

.. code-block:: yaml

    engines:
      - consul_mine:
          watches:
            web: {tgt: "role:web", tgt_type: grain, fun: network.ip_addrs}
"""

from __future__ import annotations

import asyncio
import copy
import importlib
import logging
import queue
from collections.abc import Mapping
from typing import Any

import salt.minion
import salt.utils.event
import salt.version

from consul_mine_salt import changes
from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Node
from consul_mine_salt.watch import Watch

__opts__: dict[str, Any]
__salt__: dict[str, Any]

log = logging.getLogger(__name__)


def start(watches: Mapping[str, object] | None = None) -> None:
    """Each watch has `tgt` and `fun`, and may have `tgt_type`, `min_hosts`, `settle` and `grace`."""
    if not watches or not isinstance(watches, Mapping):
        raise MineError("the consul_mine engine needs `watches`, a mapping of names to {tgt, fun}")
    node = _node()
    running = [Watch(node, name, settings) for name, settings in watches.items()]
    answers: queue.Queue[tuple[str, changes.Snapshot]] = queue.Queue()
    announced: dict[str, changes.Snapshot] = {}
    try:
        for watch in running:
            watch.start(answers)
        while True:
            name, hosts = answers.get()
            # A watch that was started again repeats its answer.
            if hosts == announced.get(name):
                continue
            if _fire(node, f"consul_mine/watch/{name}", changes.between(announced.get(name), hosts)):
                announced[name] = hosts
            else:
                log.error("The event of the watch %s was lost; its next one includes these changes", name)
    finally:
        for watch in running:
            watch.stop()


def _node() -> Node:
    node = Node(__opts__, __salt__, {})
    if node.is_master:
        return node
    # A minion starts its engines before it has its pillar or has found its master.
    _leave_inherited_loop()
    minion = salt.minion.SMinion(copy.deepcopy(dict(__opts__)))
    return Node(minion.opts, minion.functions, {})


def _leave_inherited_loop() -> None:
    """The engine is forked from inside the minion's event loop, which cannot be run again."""
    if salt.version.__version_info__ < (3007,):
        importlib.import_module("salt.ext.tornado.ioloop").IOLoop().make_current()
    else:
        asyncio.set_event_loop(asyncio.new_event_loop())


def _fire(node: Node, tag: str, data: dict[str, Any]) -> bool:
    if not node.is_master:
        # With preload it goes straight to the master. The minion's bus drops events while it connects.
        return bool(node.functions["event.send"](tag, data, preload={"id": node.id}))
    with salt.utils.event.get_master_event(node.opts, node.opts["sock_dir"], listen=False) as bus:
        return bool(bus.fire_event(data, tag))
