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
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import salt.minion
import salt.utils.event
import salt.version
from salt.exceptions import SaltException

from consul_mine_salt import options
from consul_mine_salt.errors import MineError
from consul_mine_salt.events import changes
from consul_mine_salt.events.outbox import Outbox
from consul_mine_salt.events.watch import Watch
from consul_mine_salt.node import Node

__opts__: dict[str, Any]
__salt__: dict[str, Any]

log = logging.getLogger(__name__)

_TRY_AGAIN_AFTER = 5


def start(watches: Mapping[str, object] | None = None, restart_delay: str | float = "15s") -> None:
    """Each watch has `tgt` and `fun`, and may have `tgt_type` and options of `consul-mine watch`.

    A master that has restarted holds its events for `restart_delay`. Its bus keeps nothing for a
    reactor that is not listening yet, and its minions have yet to connect again.
    """
    if not watches or not isinstance(watches, Mapping):
        raise MineError("the consul_mine engine needs `watches`, a mapping of names to {tgt, fun}")
    delay = options.seconds("restart_delay", restart_delay)
    node = _node()
    running = [Watch(node, name, settings) for name, settings in watches.items()]
    folder = Path(node.opts["cachedir"], "consul_mine", "watches")
    outboxes = {watch.name: Outbox(folder / watch.fingerprint) for watch in running}
    answers: queue.Queue[tuple[str, changes.Snapshot]] = queue.Queue()
    try:
        for watch in running:
            watch.start(answers)
        if node.is_master and any(outbox.before_restart for outbox in outboxes.values()):
            time.sleep(delay)
        _announce(node, answers, outboxes)
    finally:
        for watch in running:
            watch.stop()


def _announce(
    node: Node, answers: queue.Queue[tuple[str, changes.Snapshot]], outboxes: Mapping[str, Outbox]
) -> None:
    while True:
        if all(outbox.deliver(partial(_fire, node, name)) for name, outbox in outboxes.items()):
            name, hosts = answers.get()
            outboxes[name].add(hosts)
        else:
            time.sleep(_TRY_AGAIN_AFTER)
        while not answers.empty():
            name, hosts = answers.get()
            outboxes[name].add(hosts)


def _node() -> Node:
    node = Node(__opts__, __salt__, {})
    if node.is_master:
        return node
    # A minion starts its engines before it has its pillar or has found its master.
    _leave_inherited_loop()
    minion = salt.minion.SMinion(copy.deepcopy(dict(__opts__)))
    return Node(minion.opts, minion.functions, {}, minion.opts["grains"], minion.opts["pillar"])


def _leave_inherited_loop() -> None:
    """The engine is forked from inside the minion's event loop, which cannot be run again."""
    if salt.version.__version_info__ < (3007,):
        importlib.import_module("salt.ext.tornado.ioloop").IOLoop().make_current()
    else:
        asyncio.set_event_loop(asyncio.new_event_loop())


def _fire(node: Node, watch: str, data: dict[str, Any]) -> bool:
    try:
        if _send(node, f"consul_mine/watch/{watch}", data):
            return True
        cause = "it did not answer"
    except (SaltException, OSError) as error:
        cause = str(error)
    log.warning("An event of the watch %s waits for the master: %s", watch, cause)
    return False


def _send(node: Node, tag: str, data: dict[str, Any]) -> bool:
    if not node.is_master:
        # With preload it goes straight to the master. The minion's bus drops events while it connects.
        return bool(node.functions["event.send"](tag, data, preload={"id": node.id}))
    with salt.utils.event.get_master_event(node.opts, node.opts["sock_dir"], listen=False) as bus:
        return bool(bus.fire_event(data, tag))
