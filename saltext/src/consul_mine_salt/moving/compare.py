"""What would change if the mine were read from Consul. No I/O."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from salt.utils.mine import MINE_ITEM_ACL_ID

from consul_mine_salt.publishing.values import plain
from consul_mine_salt.reading.query import Report


def acl_warnings(master_opts: Mapping[str, Any]) -> list[str]:
    if "mine_get" not in master_opts:
        return []
    return [
        "The master's mine_get ACL does not apply to Consul. From mirror mode on, any token that can read "
        "the prefix can read every function. Give allow_tgt to those that must stay private."
    ]


def differences(
    cached: Mapping[str, Mapping[str, Any]],
    answering: Collection[str],
    agents: Collection[str],
    consul: Report,
) -> dict[str, Any]:
    """`cached` is the master's mine by minion; `answering` are live minions, `agents` live in Consul."""
    return {
        "dead_hosts": sorted(h for h in cached if cached[h] and h not in answering and h not in agents),
        "no_agent": sorted(host for host in answering if host not in agents),
        "different": {
            function: hosts
            for function in consul.values
            if (hosts := _different_hosts(function, cached, agents, consul))
        },
    }


def _different_hosts(
    function: str, cached: Mapping[str, Mapping[str, Any]], agents: Collection[str], consul: Report
) -> dict[str, Any]:
    """Each side is {"value": ...}, "missing" or "restricted", so a restricted value is never shown."""
    different = {}
    values, restricted = consul.values[function], set(consul.restricted[function])
    for host in sorted(agents):
        in_salt = _in_salt(cached.get(host, {}), function)
        in_consul: object = "restricted" if host in restricted else "missing"
        if host in values:
            in_consul = {"value": values[host]}
        if in_salt != in_consul:
            different[host] = {"salt": in_salt, "consul": in_consul}
    return different


def _in_salt(mine: Mapping[str, Any], function: str) -> object:
    if function not in mine:
        return "missing"
    value = mine[function]
    if isinstance(value, dict) and MINE_ITEM_ACL_ID in value:
        return "restricted"
    try:
        return {"value": plain(value)}
    except ValueError:
        return {"value": repr(value)}
