"""Publish to the mine in Consul, withdraw from it, take a host out of service, and wait for hosts."""

# ruff: noqa: E402

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from consul_mine_salt.reloading import forget_replaced_modules

forget_replaced_modules()

from consul_mine_salt import programs
from consul_mine_salt.errors import MineError
from consul_mine_salt.master import setup
from consul_mine_salt.node import Node
from consul_mine_salt.publishing import published, service
from consul_mine_salt.publishing.entry import Entry
from consul_mine_salt.publishing.write import Writer
from consul_mine_salt.reading import read
from consul_mine_salt.reading.min_hosts import MinHosts
from consul_mine_salt.reading.question import Question

__context__: dict[str, Any]
__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: dict[str, Any]
__salt__: dict[str, Any]

_NO_VALUE = object()


def present(
    name: str,
    value: object = _NO_VALUE,
    mine_function: str | None = None,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    allow_tgt: object = None,
    allow_tgt_type: str | None = None,
    as_given: bool = False,
) -> dict[str, Any]:
    """Publish ``value``, or else the result of ``mine_function`` (by default ``name``).

    The function runs under ``test=True`` too, to see whether its result has changed.

    A value that looks secret stays with the master, as with ``mine.send``. With ``as_given``, which
    ``consul_mine.populate`` sets, it is published as ``consul-mine-agent send`` would.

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
        str(name),
        mine_function or name,
        args or (),
        kwargs or {},
        allow_tgt,
        allow_tgt_type,
        value,
        as_given=as_given,
    )
    if value is _NO_VALUE:
        entry = entry.run(node)
    if entry.error:
        return _result(name, False, f"The mine function {name} failed: {entry.error}")
    try:
        change = published.ensure(node, entry, __opts__["test"])
    except MineError as error:
        return _result(name, False, str(error))
    return _changed(name, change) if change else _result(name, True, f"{name} is published")


def absent(name: str) -> dict[str, Any]:
    """Withdraw this host's value of ``name``. One that is in ``mine_functions`` comes back."""
    node = _node()
    try:
        before = published.in_consul(node, str(name))
        if not __opts__["test"]:
            # Also when Consul has none: the master, or an agent that is held back, may have one.
            Writer(node).delete(name)
    except MineError as error:
        return _result(name, False, str(error))
    if before is None:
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
    include_down: bool = False,
    skip_empty: bool = False,
) -> dict[str, Any]:
    """Wait until ``min_hosts`` live hosts of ``tgt`` (by default ``name``) have ``mine_function``.

    With ``skip_empty``, a value such as ``[]`` does not count.

    .. code-block:: yaml

        role:db:
          consul_mine.wait_for:
            - tgt_type: grain
            - mine_function: network.ip_addrs
            - min_hosts: 3
            - wait: 2m
    """
    target = name if tgt is None else tgt
    ask = partial(
        read.get,
        _node(),
        target,
        mine_function,
        tgt_type,
        exclude_minion=exclude_minion,
        include_down=include_down,
        skip_empty=skip_empty,
    )
    try:
        question, minimum = Question.parse(target, mine_function, tgt_type), MinHosts.parse(min_hosts, wait)
        if not __opts__["test"]:
            ask(min_hosts=min_hosts, wait=wait)
        elif shortfall := minimum.shortfall(question.unshape(ask(min_hosts=0))):
            return _result(name, None, f"Would wait: {shortfall}")
    except MineError as error:
        return _result(name, False, str(error))
    return _result(name, True, f"At least {min_hosts} matching host(s) have {', '.join(question.functions)}")


def drained(
    name: str, reason: str | None = None, duration: str | float | None = None, **kwargs: Any
) -> dict[str, Any]:
    """Hold this host out of every default answer. ``for`` is another name for ``duration``.

    .. code-block:: yaml

        out-for-the-upgrade:
          consul_mine.drained:
            - reason: new kernel
            - duration: 30m
    """
    duration = kwargs.get("for", duration)
    return _ensure_service(
        name,
        "drained",
        lambda drain: service.is_drained_as(drain, reason, duration),
        lambda node: service.drain(node, reason, duration),
    )


def undrained(name: str) -> dict[str, Any]:
    """Put this host back in service."""
    return _ensure_service(name, "undrained", lambda drain: drain is None, service.undrain)


def ready(name: str, wait: str | float = "5m") -> dict[str, Any]:
    """Wait until a readiness check that began after this state did has passed."""
    if __opts__["test"]:
        return _result(name, None, "Would wait for the readiness check")
    try:
        service.wait_until_ready(_node(), wait)
    except MineError as error:
        return _result(name, False, str(error))
    return _result(name, True, "The readiness check has passed")


def master_configured(name: str, mode: str | None = None) -> dict[str, Any]:
    """Give the master whose config is in the folder ``name`` the mode, the external pillar and the engine.

    ``state.apply consul_mine.master`` runs this. It does not restart the master.
    """
    try:
        # Under test=True, an earlier state may be about to install it.
        if not __opts__["test"]:
            programs.locate(programs.QUERY)
            programs.refuse_older(programs.QUERY)
        changes = setup.configure(Path(name), mode, __opts__["test"])
    except MineError as error:
        return _result(name, False, str(error))
    if not changes:
        return _result(name, True, "The master is set up")
    if __opts__["test"]:
        return _result(name, None, "The master would be set up", changes)
    return _result(name, True, "The master is set up. Restart salt-master for that to take effect", changes)


def _ensure_service(
    name: str, how: str, is_so: Callable[[Any], bool], make_so: Callable[[Node], None]
) -> dict[str, Any]:
    """`is_so` is given the `drain` of the agent's status."""
    node = _node()
    try:
        status = service.status(node)
        if not is_so(status.facts["drain"]):
            if not __opts__["test"]:
                make_so(node)
            return {**_changed(node.id, how), "name": name}
        # The agent has it, but readers may not.
        if status.failure and status.failure.kind in ("unavailable", "denied"):
            raise status.failure
    except MineError as error:
        return _result(name, False, str(error))
    return _result(name, True, f"{node.id} is {how}")


def _node() -> Node:
    return Node(__opts__, __salt__, __context__, __grains__, __pillar__)


def _changed(name: str, how: str) -> dict[str, Any]:
    """Values stay out of the changes, which end up in the job cache."""
    if __opts__["test"]:
        return _result(name, None, f"{name} would be {how}", {name: how})
    return _result(name, True, f"{name} was {how}", {name: how})


def _result(name: str, result: bool | None, comment: str, changes: object = None) -> dict[str, Any]:
    return {"name": name, "result": result, "comment": comment, "changes": changes or {}}
