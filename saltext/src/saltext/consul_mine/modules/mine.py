"""Takes the place of Salt's `mine`. The option `consul_mine:mode` says where the data is:

stock (the default)
    On the master.

mirror
    Read from the master, and written to Consul as well, whose failures are only logged.

consul
    Read from Consul, and written to both. Every failure raises.

A file of this name hides all of Salt's, so it offers every function and picks at each call. For the
same reason, stock mode needs nothing outside this file and Salt, and the file suits Python 3.7.
"""

from __future__ import annotations

import copy
import logging
import runpy
from collections import ChainMap
from functools import partial
from typing import Any

from salt.exceptions import CommandExecutionError

try:
    from consul_mine_salt.reloading import forget_replaced_modules

    forget_replaced_modules()

    from consul_mine_salt import stock
    from consul_mine_salt.errors import retcode_on_failure
    from consul_mine_salt.node import Mode, Node
    from consul_mine_salt.publishing import gone_back
    from consul_mine_salt.publishing.entry import Entry
    from consul_mine_salt.publishing.write import Writer
    from consul_mine_salt.reading import agentless, read

    _MISSING = None
except Exception as error:
    _MISSING = (
        f"the package consul_mine_salt, which cannot be loaded ({error!r}). "
        "It comes with saltutil.sync_all, and needs Python 3.9 or later"
    )

__context__: dict[str, Any]
__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: dict[str, Any]
__salt__: dict[str, Any]

__proxyenabled__ = ["*"]

log = logging.getLogger(__name__)

# What Salt's Docker module sends by itself, after it has started or stopped a container.
_UNASKED = ("docker.ps", (), {"verbose": True, "all": True, "host": True})


def _salts_own() -> dict[str, Any]:
    """The functions of a private copy of Salt's module."""

    # Salt strips allow_tgt from a definition as it parses it. Were that the minion's own copy, a
    # later update in another mode would take the value for a public one and put it in Consul.
    def merged_copy(*arguments: Any) -> Any:
        return copy.deepcopy(__salt__["config.merge"](*arguments))

    functions = ChainMap({"config.merge": merged_copy}, __salt__)
    loader_globals = {"__opts__": __opts__, "__salt__": functions, "__context__": __context__}
    return runpy.run_module("salt.modules.mine", loader_globals)


def _node(must_not_fail: bool = False) -> Node | None:
    """None if the call is left to Salt's own mine."""
    if not _MISSING:
        node = Node(__opts__, __salt__, __context__, __grains__, __pillar__)
        with retcode_on_failure(__context__):
            return None if node.mode is Mode.STOCK else node
    mode = __salt__["config.get"]("consul_mine:mode", None)
    if mode in (None, "stock"):
        return None
    if mode == "mirror" or must_not_fail:
        log.error("Only Salt's mine is used, since consul_mine:mode %s needs %s", mode, _MISSING)
        return None
    raise _lacking(f"consul_mine:mode {mode}")


def _lacking(what: str) -> Exception:
    __context__["retcode"] = 1
    error: Exception = CommandExecutionError(f"{what} needs {_MISSING}")
    return error


def _writer(must_not_fail: bool = False) -> Writer | None:
    """None if only Salt's own mine is written."""
    node = _node(must_not_fail)
    if node is None or agentless.is_this_minion(node):
        return None
    if node.is_without_its_master:
        log.warning("As in Salt, what `salt-call --local` writes to the mine stays on this minion")
        return None
    return Writer(node, best_effort=must_not_fail or node.mode is Mode.MIRROR)


def _follow(result: Any, function: str, *arguments: object) -> Any:
    """Takes and returns the result of a write to Salt's own mine."""
    if not _MISSING and result is not False:
        gone_back.follow(Node(__opts__, __salt__, __context__, __grains__, __pillar__), function, *arguments)
    return result


def _write(function: str, *arguments: object) -> Any:
    writer = _writer()
    if writer is None:
        return _follow(_salts_own()[function](*arguments), function, *arguments)
    with retcode_on_failure(__context__):
        return getattr(writer, function)(*arguments)


def get(
    tgt: object,
    fun: object,
    tgt_type: str = "glob",
    exclude_minion: bool = False,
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

        salt lb1 mine.get role:web network.ip_addrs grain
    """
    node, kind = _node(), expr_form or tgt_type
    if node is not None and node.mode is Mode.CONSUL and not agentless.cannot_read_consul(node):
        with retcode_on_failure(__context__):
            return read.get(
                node,
                tgt,
                fun,
                kind,
                exclude_minion=exclude_minion,
                min_hosts=min_hosts,
                wait=wait,
                include_down=include_down,
                strict=strict,
                datacenter=datacenter,
                allow_partial=allow_partial,
                stale=stale,
            )
    ask = partial(_salts_own()["get"], tgt, fun, kind, exclude_minion)
    if _MISSING:
        if min_hosts is None and wait is None:
            return ask()
        raise _lacking("min_hosts")
    with retcode_on_failure(__context__):
        reader = Node(__opts__, __salt__, __context__, __grains__, __pillar__)
        return read.from_stock(reader, ask, tgt, fun, kind, min_hosts, wait, include_down)


def send(name: str, *args: Any, **kwargs: Any) -> Any:
    """Run a function and publish its result. The arguments are those of ``consul_mine.send``.

    CLI Example:

    .. code-block:: bash

        salt '*' mine.send kernel mine_function=grains.get kernelrelease
    """
    writer = _writer(must_not_fail=(name, args, kwargs) == _UNASKED)
    if writer is None:
        return _follow(_salts_own()["send"](name, *args, **kwargs), "send", name)
    with retcode_on_failure(__context__):
        return writer.send(Entry.from_send(name, args, kwargs).run(writer.node))


def update(clear: bool = False, mine_functions: object = None) -> Any:
    """Publish this minion's ``mine_functions``. The arguments are those of ``consul_mine.update``.

    CLI Example:

    .. code-block:: bash

        salt '*' mine.update
    """
    return _write("update", clear, mine_functions)


def delete(fun: str) -> Any:
    """Withdraw one of this minion's values.

    CLI Example:

    .. code-block:: bash

        salt '*' mine.delete kernel
    """
    return _write("delete", fun)


def flush() -> Any:
    """Withdraw all of this minion's values.

    CLI Example:

    .. code-block:: bash

        salt '*' mine.flush
    """
    return _write("flush")


def get_docker(interfaces: object = None, cidrs: object = None, with_container_id: bool = False) -> Any:
    """Return the published ports of each image, from every host's ``docker.ps``.

    ``interfaces`` and ``cidrs`` narrow the host addresses that are used.

    CLI Example:

    .. code-block:: bash

        salt lb1 mine.get_docker interfaces=eth0
    """
    mine = _salts_own()
    mine["get"] = get
    return mine["get_docker"](interfaces, cidrs, with_container_id)


def valid() -> Any:
    """Return those of this minion's ``mine_functions`` that it can run.

    CLI Example:

    .. code-block:: bash

        salt '*' mine.valid
    """
    node = _node()
    return _salts_own()["valid"]() if node is None else stock.module(node).valid()
