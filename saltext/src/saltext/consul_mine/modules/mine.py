"""Takes the place of Salt's `mine`. The option `consul_mine:mode` says where the data is:

stock (the default)
    On the master.

mirror
    Read from the master, and written to Consul as well, whose failures are only logged.

consul
    Read from Consul, and written to both. Every failure raises.

A file of this name hides all of Salt's, so it offers every function and picks at each call.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from consul_mine_salt import read, stock
from consul_mine_salt.entry import Entry
from consul_mine_salt.errors import retcode_on_failure
from consul_mine_salt.min_hosts import MinHosts
from consul_mine_salt.node import Mode, Node
from consul_mine_salt.question import Question
from consul_mine_salt.write import Writer

__context__: dict[str, Any]
__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: dict[str, Any]
__salt__: dict[str, Any]

__proxyenabled__ = ["*"]


def _node() -> Node:
    return Node(__opts__, __salt__, __context__, __grains__, __pillar__)


def _writer(node: Node) -> Writer | None:
    mode = node.mode
    return None if mode is Mode.STOCK else Writer(node, best_effort=mode is Mode.MIRROR)


def get(
    tgt: object,
    fun: object,
    tgt_type: str = "glob",
    exclude_minion: bool = False,
    expr_form: str | None = None,
    min_hosts: int | None = None,
    wait: str | float | None = None,
) -> Any:
    """Return {id: value} for a target. The arguments are those of ``consul_mine.get``, in every mode.

    CLI Example:

    .. code-block:: bash

        salt lb1 mine.get role:web network.ip_addrs grain
    """
    with retcode_on_failure(__context__):
        node, kind, minimum = _node(), expr_form or tgt_type, MinHosts.parse(min_hosts, wait)
        if node.mode is Mode.CONSUL:
            return read.from_consul(node, Question.parse(tgt, fun, kind), minimum, exclude_minion)
        ask = partial(stock.module(node).get, tgt, fun, kind, exclude_minion)
        return read.from_stock(ask, Question.parse(tgt, fun, kind), minimum) if minimum.count else ask()


def send(name: str, *args: Any, **kwargs: Any) -> Any:
    """Run a function and publish its result. The arguments are those of ``consul_mine.send``.

    CLI Example:

    .. code-block:: bash

        salt '*' mine.send kernel mine_function=grains.get kernelrelease
    """
    with retcode_on_failure(__context__):
        node = _node()
        if writer := _writer(node):
            return writer.send(Entry.from_send(name, args, kwargs).run(node))
        return stock.module(node).send(name, *args, **kwargs)


def update(clear: bool = False, mine_functions: object = None) -> Any:
    """Publish this minion's ``mine_functions``. The arguments are those of ``consul_mine.update``.

    CLI Example:

    .. code-block:: bash

        salt '*' mine.update
    """
    with retcode_on_failure(__context__):
        node = _node()
        return (_writer(node) or stock.module(node)).update(clear, mine_functions)


def delete(fun: str) -> Any:
    """Withdraw one of this minion's values.

    CLI Example:

    .. code-block:: bash

        salt '*' mine.delete kernel
    """
    with retcode_on_failure(__context__):
        node = _node()
        return (_writer(node) or stock.module(node)).delete(fun)


def flush() -> Any:
    """Withdraw all of this minion's values.

    CLI Example:

    .. code-block:: bash

        salt '*' mine.flush
    """
    with retcode_on_failure(__context__):
        node = _node()
        return (_writer(node) or stock.module(node)).flush()


def get_docker(interfaces: object = None, cidrs: object = None, with_container_id: bool = False) -> Any:
    """Return the published ports of each image, from every host's ``docker.ps``.

    ``interfaces`` and ``cidrs`` narrow the host addresses that are used.

    CLI Example:

    .. code-block:: bash

        salt lb1 mine.get_docker interfaces=eth0
    """
    mine = stock.module(_node())
    mine.get = get
    return mine.get_docker(interfaces, cidrs, with_container_id)


def valid() -> Any:
    """Return those of this minion's ``mine_functions`` that it can run.

    CLI Example:

    .. code-block:: bash

        salt '*' mine.valid
    """
    return stock.module(_node()).valid()
