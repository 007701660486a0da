"""Takes the place of Salt's `mine` runner, and is that unless the master's `consul_mine:mode` is `consul`."""

from __future__ import annotations

from functools import partial
from typing import Any

from consul_mine_salt import minions, read, stock
from consul_mine_salt.errors import retcode_on_failure
from consul_mine_salt.min_hosts import MinHosts
from consul_mine_salt.node import Mode, Node
from consul_mine_salt.question import Question

__context__: dict[str, Any]
__opts__: dict[str, Any]
__salt__: dict[str, Any]


def _node() -> Node:
    return Node(__opts__, __salt__, __context__, is_runner=True)


def get(
    tgt: object,
    fun: object,
    tgt_type: str = "glob",
    expr_form: str | None = None,
    min_hosts: int | None = None,
    wait: str | float | None = None,
) -> Any:
    """Return {id: value} for a target. The arguments are those of ``consul_mine.get``, in every mode.

    CLI Example:

    .. code-block:: bash

        salt-run mine.get role:web network.ip_addrs grain
    """
    with retcode_on_failure(__context__):
        node, kind, minimum = _node(), expr_form or tgt_type, MinHosts.parse(min_hosts, wait)
        if node.mode is Mode.CONSUL:
            return read.from_consul(node, Question.parse(tgt, fun, kind), minimum)
        ask = partial(stock.runner(node).get, tgt, fun, kind)
        return read.from_stock(ask, Question.parse(tgt, fun, kind), minimum) if minimum.count else ask()


def update(tgt: object, tgt_type: str = "glob", clear: bool = False, mine_functions: object = None) -> Any:
    """Run ``mine.update`` on minions. In consul mode, fail unless all of them succeed.

    CLI Example:

    .. code-block:: bash

        salt-run mine.update 'web*'
    """
    with retcode_on_failure(__context__):
        node = _node()
        if node.mode is Mode.CONSUL:
            return minions.update(
                node, "mine.update", tgt, tgt_type, clear=clear, mine_functions=mine_functions
            )
        return stock.runner(node).update(tgt, tgt_type, clear, mine_functions)
