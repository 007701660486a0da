"""The mine in Consul, whatever `consul_mine:mode` says. Every failure raises."""

# ruff: noqa: E402

from __future__ import annotations

from typing import Any

import salt.utils.args

from consul_mine_salt.reloading import forget_replaced_modules

forget_replaced_modules()

from consul_mine_salt import options, stock
from consul_mine_salt.errors import retcode_on_failure
from consul_mine_salt.moving import copying
from consul_mine_salt.moving import describe as description
from consul_mine_salt.node import Node
from consul_mine_salt.publishing import service, token, write
from consul_mine_salt.publishing.entry import Entry
from consul_mine_salt.publishing.write import Writer
from consul_mine_salt.reading import query, read
from consul_mine_salt.tokens import needs as token_needs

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
    include_down: bool | None = None,
    strict: bool = False,
    datacenter: str | list[str] | None = None,
    allow_partial: bool | None = None,
    stale: str | float | None = None,
) -> dict[str, Any]:
    """Return {id: value} for the live hosts of a target, or {function: {id: value}} for several functions.

    expr_form
        The old name of ``tgt_type``.

    min_hosts
        Fail when fewer hosts than this have the function. By default a call fails when all the hosts
        that have it are down, or Consul has no host at all. With 0 it gives ``{}`` then.

    wait
        Wait this long (``90``, ``2m``) for ``min_hosts``, which is then 1 by default.

    include_down
        Also give the remembered hosts that are down or out of service. By default the rules
        ``consul_mine:include_down`` and ``consul_mine:live_only`` decide. Where none does, such a
        host is given if its value is a certificate or a public key.

    strict
        Fail if the function is failing or pending on a matching host.

    datacenter, allow_partial
        Read these datacenters (a name, a list, or ``all``), and go on without any that cannot be read.

    stale
        While Consul has no leader, take its last state if that is no older than this (``5m``).

    CLI Example:

    .. code-block:: bash

        salt lb1 consul_mine.get role:web network.ip_addrs grain min_hosts=2 wait=1m
    """
    with retcode_on_failure(__context__):
        return read.get(
            _node(),
            tgt,
            fun,
            expr_form or tgt_type,
            exclude_minion=exclude_minion,
            min_hosts=min_hosts,
            wait=wait,
            include_down=include_down,
            strict=strict,
            datacenter=datacenter,
            allow_partial=allow_partial,
            stale=stale,
        )


def route_addresses(ids: list[str]) -> dict[str, str]:
    """Return {id: the address of its default route}, by which the examples pick one of a host's addresses.

    CLI Example:

    .. code-block:: bash

        salt lb1 consul_mine.route_addresses '[web1, web2]'
    """
    with retcode_on_failure(__context__):
        return query.route_addresses(_node(), options.names("ids", ids))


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

    Unlike ``mine.update``, it fails if one of them does, once it has published the others.

    clear
        First drop all that was sent or published from Salt before.

    mine_functions
        Run these instead, and publish each as ``send`` would.

    CLI Example:

    .. code-block:: bash

        salt '*' consul_mine.update
    """
    with retcode_on_failure(__context__):
        return Writer(_node()).update(clear, mine_functions, strict=True)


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


def needs() -> dict[str, Any]:
    """Return the names that this minion's token must cover. The runner ``consul_mine.grant`` asks this.

    CLI Example:

    .. code-block:: bash

        salt web1 consul_mine.needs
    """
    with retcode_on_failure(__context__):
        return token_needs.of_minion(_node())


def take_token() -> str | None:
    """Give the agent the token that the master granted, and return its digest. The master's engine asks this.

    CLI Example:

    .. code-block:: bash

        salt web1 consul_mine.take_token
    """
    with retcode_on_failure(__context__):
        return token.take(_node())


def follow_acl(open_to_all: list[str] | None) -> bool:
    """Publish anew under the master's ``mine_get``, or else refresh pillar and return False.

    The master's engine asks this when that ACL has changed.

    CLI Example:

    .. code-block:: bash

        salt web1 consul_mine.follow_acl '[network.ip_addrs]'
    """
    with retcode_on_failure(__context__):
        return write.follow_acl(_node(), open_to_all)


def drain(reason: str | None = None, duration: str | float | None = None, **kwargs: Any) -> bool:
    """Take this host out of every default answer. Every reader sees that once this returns.

    duration
        Put it back after this long. ``for`` is another name for it.

    CLI Example:

    .. code-block:: bash

        salt web1 consul_mine.drain reason='new kernel' for=30m
    """
    with retcode_on_failure(__context__):
        others = salt.utils.args.clean_kwargs(**kwargs)
        duration = others.pop("for", duration)
        if others:
            salt.utils.args.invalid_kwargs(others)
        service.drain(_node(), reason, duration)
        return True


def undrain() -> bool:
    """Put this host back in service.

    CLI Example:

    .. code-block:: bash

        salt web1 consul_mine.undrain
    """
    with retcode_on_failure(__context__):
        service.undrain(_node())
        return True


def wait_until_ready(wait: str | float = "5m") -> bool:
    """Wait until a readiness check that began after this call has passed. A drained host can be ready.

    CLI Example:

    .. code-block:: bash

        salt web1 consul_mine.wait_until_ready wait=2m
    """
    with retcode_on_failure(__context__):
        service.wait_until_ready(_node(), wait)
        return True


def status() -> dict[str, Any]:
    """Return what ``consul-mine-agent status`` says. The job fails if that command does.

    CLI Example:

    .. code-block:: bash

        salt '*' consul_mine.status
    """
    with retcode_on_failure(__context__):
        current = service.status(_node())
    if current.failure:
        __context__["retcode"] = 1
    return current.facts


def describe(probe: bool = True) -> dict[str, Any]:
    """Return this minion's calls, options and names, never values, for the runners ``check`` and ``readers``.

    probe
        Also try Consul and the agent.

    CLI Example:

    .. code-block:: bash

        salt '*' consul_mine.describe
    """
    with retcode_on_failure(__context__):
        return description.minion(_node(), probe)


def copy(plan: list[dict[str, list[str]]], names: list[str], test: bool = False) -> dict[str, list[str]]:
    """Give the agent what only Salt's mine holds of this minion. The runner of this name makes the plan.

    CLI Example:

    .. code-block:: bash

        salt-run consul_mine.copy
    """
    with retcode_on_failure(__context__):
        return copying.on_minion(_node(), plan, names, test)
