"""The mine in Consul, from the master, which needs no agent of its own. Every failure exits nonzero."""

from __future__ import annotations

from typing import Any

from consul_mine_salt import options
from consul_mine_salt.master import evictions, minions
from consul_mine_salt.master import presence as host_presence
from consul_mine_salt.master.require import require as require_published
from consul_mine_salt.master.runner_errors import one_message
from consul_mine_salt.moving import copying, survey, verdict
from consul_mine_salt.moving.compare import differences
from consul_mine_salt.moving.readers import list_readers
from consul_mine_salt.node import Node
from consul_mine_salt.reading import read
from consul_mine_salt.reading.question import parse_target
from consul_mine_salt.tokens import grants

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
    include_down: bool | None = None,
    strict: bool = False,
    datacenter: str | list[str] | None = None,
    allow_partial: bool | None = None,
    stale: str | float | None = None,
) -> dict[str, Any]:
    """Return {id: value} for the live hosts of a target, as the execution function of this name does.

    CLI Example:

    .. code-block:: bash

        salt-run consul_mine.get role:web network.ip_addrs grain min_hosts=2
    """
    with one_message(__context__):
        return read.get(
            _node(),
            tgt,
            fun,
            expr_form or tgt_type,
            min_hosts=min_hosts,
            wait=wait,
            include_down=include_down,
            strict=strict,
            datacenter=datacenter,
            allow_partial=allow_partial,
            stale=stale,
        )


def update(
    tgt: object, tgt_type: str = "glob", clear: bool = False, mine_functions: object = None
) -> dict[str, Any]:
    """Run ``consul_mine.update`` on minions, and fail unless all of them succeed.

    CLI Example:

    .. code-block:: bash

        salt-run consul_mine.update 'web*'
    """
    with one_message(__context__):
        return minions.update(
            _node(), "consul_mine.update", tgt, tgt_type, clear=clear, mine_functions=mine_functions
        )


def presence(tgt: object = "*", tgt_type: str = "glob") -> dict[str, Any]:
    """Return {id: {state, since, reason, agent, failing}} for the hosts that Consul knows.

    CLI Example:

    .. code-block:: bash

        salt-run consul_mine.presence role:web grain
    """
    with one_message(__context__):
        return host_presence.of_target(_node(), tgt, tgt_type)


def up(tgt: object = "*", tgt_type: str = "glob") -> list[str]:
    """Return the ids of the hosts whose agents run, drained and unready ones too, for ``salt -L``.

    CLI Example:

    .. code-block:: bash

        salt-run consul_mine.up 'web*'
    """
    with one_message(__context__):
        return host_presence.running(_node(), tgt, tgt_type)


def require(tgt: object, fun: object, tgt_type: str = "glob", wait: str | float | None = None) -> list[str]:
    """Fail unless every accepted minion of the target is up and has published ``fun``. Return their ids.

    wait
        How long to wait for them, such as ``90`` or ``2m``.

    CLI Example:

    .. code-block:: bash

        salt-run consul_mine.require role:web release tgt_type=grain wait=2m
    """
    with one_message(__context__):
        return require_published(_node(), tgt, fun, tgt_type, wait)


def readmit(*ids: object) -> list[str]:
    """Lift evictions for good, as for a minion that moved to another master. Return the ids that had one.

    CLI Example:

    .. code-block:: bash

        salt-run consul_mine.readmit web1
    """
    with one_message(__context__):
        node = _node()
        return evictions.readmit(node, set(map(str, ids)), grants.masters_own(node))


def grant(
    tgt: object = "*",
    tgt_type: str = "glob",
    names: object = None,
    rotate: bool = False,
    retire: bool = False,
    test: bool = False,
) -> dict[str, Any]:
    """Give each minion a Consul policy and a token of its own.

    CLI Example:

    .. code-block:: bash

        salt-run consul_mine.grant 'web*' test=True
    """
    with one_message(__context__):
        return grants.grant(_node(), tgt, tgt_type, names=names, rotate=rotate, retire=retire, test=test)


def revoke(minion: object, test: bool = False) -> dict[str, Any]:
    """Delete the policy and tokens of a minion, or of several with commas between.

    CLI Example:

    .. code-block:: bash

        salt-run consul_mine.revoke web1
    """
    with one_message(__context__):
        return grants.revoke(_node(), minion, test=test)


def readers(host: object = None, fun: object = "*") -> dict[str, Any]:
    """List the last month's calls of ``mine.get``, who makes each, and if it counts hosts that are down.

    host
        Only the calls whose answers have this host, which are those that retiring it would change.

    fun
        Only the calls for the functions that this glob matches.

    CLI Example:

    .. code-block:: bash

        salt-run consul_mine.readers host=zk1
    """
    with one_message(__context__):
        return list_readers(_node(), None if host is None else str(host), str(fun))


def check(
    tgt: object = "*", tgt_type: str = "glob", accept: object = None, full: bool = False
) -> dict[str, Any]:
    """Fail unless it is safe to switch minions to consul mode, and give the fix for each problem.

    tgt, tgt_type
        The minions to switch. The master's own calls count only when that is all of them.

    accept
        Functions, grains and ids that you have looked at, and that should not count as problems.

    full
        Name every host and call, rather than the first few.

    CLI Example:

    .. code-block:: bash

        salt-run consul_mine.check
        salt-run consul_mine.check role:lb tgt_type=grain
    """
    with one_message(__context__):
        accepted, full = options.names("accept", accept), options.boolean("full", full)
        result = verdict.of(survey.fleet(_node(), tgt, tgt_type), accepted, full)
    return _failing(result) if result["problems"] else result


def copy(
    tgt: object = "*", tgt_type: str = "glob", names: object = None, test: bool = False
) -> dict[str, Any]:
    """Have each minion give its agent what only Salt's mine holds of it. No value is overwritten.

    Readers then need not ask the master about that minion, but for the values that stay there.

    names
        Values to copy although no ``mine_functions`` defines them. Every reader of Consul will see them.

    CLI Example:

    .. code-block:: bash

        salt-run consul_mine.copy names=ca_cert test=True
    """
    with one_message(__context__):
        listed, test = options.names("names", names), options.boolean("test", test)
        result = copying.on_master(_node(), *parse_target(tgt, tgt_type), listed, test)
    return result if copying.is_complete(result) else _failing(result)


def _failing(result: dict[str, Any]) -> dict[str, Any]:
    """Raising would bury the result in a traceback. salt-run goes by the key, and states by the context."""
    __context__["retcode"] = 1
    return {**result, "retcode": 1}


def compare(tgt: object = "*", fun: object = None, tgt_type: str = "glob") -> dict[str, Any]:
    """List what would change on switching to consul mode. ``fun`` is by default all that the master has.

    CLI Example:

    .. code-block:: bash

        salt-run consul_mine.compare
        salt-run consul_mine.compare 'web*' network.ip_addrs
    """
    with one_message(__context__):
        return differences(_node(), tgt, fun, tgt_type)
