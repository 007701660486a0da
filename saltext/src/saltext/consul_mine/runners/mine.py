"""Takes the place of Salt's `mine` runner, and is that unless the master's `consul_mine:mode` is `consul`.

A file of this name hides Salt's, so the other modes need nothing outside this file and Salt.
"""

from __future__ import annotations

import runpy
from functools import partial
from typing import Any

import salt.utils.data
from salt.exceptions import CommandExecutionError

try:
    from consul_mine_salt.reloading import forget_replaced_modules

    forget_replaced_modules()

    from consul_mine_salt.master import minions
    from consul_mine_salt.master.runner_errors import one_message
    from consul_mine_salt.node import Mode, Node
    from consul_mine_salt.reading import read

    _CANNOT_LOAD = None
except Exception as error:
    _CANNOT_LOAD = repr(error)

__context__: dict[str, Any]
__opts__: dict[str, Any]
__salt__: dict[str, Any]


def _salts_own() -> dict[str, Any]:
    return runpy.run_module("salt.runners.mine", {"__opts__": __opts__, "__salt__": __salt__})


def _reads_salts_mine() -> bool:
    return salt.utils.data.traverse_dict_and_list(__opts__, "consul_mine:mode") in (None, "stock", "mirror")


def _node() -> Node:
    if _CANNOT_LOAD:
        __context__["retcode"] = 1
        raise CommandExecutionError(
            f"this call needs the package consul_mine_salt, which cannot be loaded ({_CANNOT_LOAD}). "
            "It comes with `salt-run saltutil.sync_all`, and needs Python 3.9 or later"
        )
    return Node(__opts__, __salt__, __context__, is_runner=True)


def get(
    tgt: object,
    fun: object,
    tgt_type: str = "glob",
    expr_form: str | None = None,
    min_hosts: int | None = None,
    wait: str | float | None = None,
    include_down: bool | None = None,
    strict: bool = False,
    datacenter: str | list[str] | None = None,
    allow_partial: bool | None = None,
    stale: str | float | None = None,
) -> Any:
    """Return {id: value} for a target. The arguments are those of ``consul_mine.get``, in every mode.

    CLI Example:

    .. code-block:: bash

        salt-run mine.get role:web network.ip_addrs grain
    """
    kind = expr_form or tgt_type
    if _CANNOT_LOAD and _reads_salts_mine() and min_hosts is None and wait is None:
        return _salts_own()["get"](tgt, fun, kind)
    node = _node()
    with one_message(__context__):
        if node.mode is Mode.CONSUL:
            return read.get(
                node,
                tgt,
                fun,
                kind,
                min_hosts=min_hosts,
                wait=wait,
                include_down=include_down,
                strict=strict,
                datacenter=datacenter,
                allow_partial=allow_partial,
                stale=stale,
            )
        ask = partial(_salts_own()["get"], tgt, fun, kind)
        return read.from_stock(node, ask, tgt, fun, kind, min_hosts, wait, include_down)


def update(tgt: object, tgt_type: str = "glob", clear: bool = False, mine_functions: object = None) -> Any:
    """Run ``mine.update`` on minions. In consul mode, fail unless all of them succeed.

    CLI Example:

    .. code-block:: bash

        salt-run mine.update 'web*'
    """
    if not _reads_salts_mine():
        node = _node()
        with one_message(__context__):
            if node.mode is Mode.CONSUL:
                return minions.update(
                    node, "mine.update", tgt, tgt_type, clear=clear, mine_functions=mine_functions
                )
    return _salts_own()["update"](tgt, tgt_type, clear, mine_functions)
