"""The mine in Consul, whatever `consul_mine:mode` says. Every failure raises."""

from __future__ import annotations

from typing import Any

from consul_mine_salt import read, stock
from consul_mine_salt.entry import Entry
from consul_mine_salt.errors import retcode_on_failure
from consul_mine_salt.min_hosts import MinHosts
from consul_mine_salt.node import Node
from consul_mine_salt.question import Question
from consul_mine_salt.write import Writer

__context__: dict[str, Any]
__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: dict[str, Any]
__salt__: dict[str, Any]


def _node() -> Node:
    return Node(__opts__, __salt__, __context__, __grains__, __pillar__)


def get(
    tgt: object,
    fun: object,
    tgt_type: str = "glob",
    exclude_minion: bool = False,
    expr_form: str | None = None,
    min_hosts: int | None = None,
    wait: str | float | None = None,
) -> dict[str, Any]:
    """Return {id: value} for the live hosts of a target, or {function: {id: value}} for several functions.

    expr_form
        The old name of ``tgt_type``.

    min_hosts
        Fail when fewer hosts than this have the function.

    wait
        Wait this long (``90``, ``2m``) for ``min_hosts``, which is then 1 by default.

    CLI Example:

    .. code-block:: bash

        salt lb1 consul_mine.get role:web network.ip_addrs grain min_hosts=2 wait=1m
    """
    with retcode_on_failure(__context__):
        question = Question.parse(tgt, fun, expr_form or tgt_type)
        return read.from_consul(_node(), question, MinHosts.parse(min_hosts, wait), exclude_minion)


def send(name: str, *args: Any, **kwargs: Any) -> Any:
    """Run a function and publish its result as ``name``. Every reader sees it once this returns.

    ``mine_function`` names the function if ``name`` does not. With ``allow_tgt`` (and
    ``allow_tgt_type``) the value goes to the master alone. Other arguments are the function's.

    CLI Example:

    .. code-block:: bash

        salt '*' consul_mine.send kernel mine_function=grains.get kernelrelease
    """
    with retcode_on_failure(__context__):
        node = _node()
        return Writer(node).send(Entry.from_send(name, args, kwargs).run(node))


def update(clear: bool = False, mine_functions: object = None) -> Any:
    """Publish this minion's grains, and its ``mine_functions`` from config and pillar.

    clear
        First drop all that was sent or published from Salt before.

    mine_functions
        Run these instead, and publish each as ``send`` would.

    CLI Example:

    .. code-block:: bash

        salt '*' consul_mine.update
    """
    with retcode_on_failure(__context__):
        return Writer(_node()).update(clear, mine_functions)


def delete(fun: str) -> Any:
    """Withdraw one of this minion's values.

    CLI Example:

    .. code-block:: bash

        salt '*' consul_mine.delete kernel
    """
    with retcode_on_failure(__context__):
        return Writer(_node()).delete(fun)


def flush() -> Any:
    """Withdraw all of this minion's values.

    CLI Example:

    .. code-block:: bash

        salt '*' consul_mine.flush
    """
    with retcode_on_failure(__context__):
        return Writer(_node()).flush()


def valid() -> Any:
    """Return those of this minion's ``mine_functions`` that it can run.

    CLI Example:

    .. code-block:: bash

        salt '*' consul_mine.valid
    """
    return stock.module(_node()).valid()
