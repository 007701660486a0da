"""What would change if the mine were read from Consul."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from salt.utils.mine import MINE_ITEM_ACL_ID

from consul_mine_salt.master import minions, setup
from consul_mine_salt.moving import survey
from consul_mine_salt.node import Node
from consul_mine_salt.publishing.values import plain
from consul_mine_salt.reading import query
from consul_mine_salt.reading.query import Report
from consul_mine_salt.reading.question import Question, parse_target


def differences(node: Node, tgt: object, fun: object, tgt_type: str) -> dict[str, Any]:
    """What the runner `compare` returns."""
    agents = query.live_hosts(node)
    cached = minions.cached_mines(node, tgt, tgt_type)
    if fun:
        functions = Question.parse(tgt, fun, tgt_type).functions
        cached = {host: {f: mine[f] for f in functions if f in mine} for host, mine in cached.items()}
    else:
        functions = sorted({function for mine in cached.values() for function in mine})
    # With nothing to compare, a broken target must still be an error.
    consul = survey.report(node, Question(*parse_target(tgt, tgt_type), functions or ["test.ping"]))
    answering = minions.answering(node, tgt, tgt_type) if cached else set()
    compared = agents - (set(consul.undecided) - cached.keys())
    return {
        "dead_hosts": sorted(h for h in cached if cached[h] and h not in answering and h not in agents),
        "no_agent": sorted(host for host in answering if host not in agents),
        "different": {
            f: hosts for f in functions if (hosts := _different_hosts(f, cached, compared, consul))
        },
        "warnings": _acl_warnings(node.opts),
    }


def _acl_warnings(master_opts: Mapping[str, Any]) -> list[str]:
    if "mine_get" not in master_opts or setup.has_pillar(master_opts):
        return []
    return ["The master's mine_get ACL does not apply to Consul until consul_mine.master has been applied."]


def _different_hosts(
    function: str, cached: Mapping[str, Mapping[str, Any]], agents: Collection[str], consul: Report
) -> dict[str, Any]:
    """Each side is {"value": ...}, "missing" or "restricted", so a restricted value is never shown."""
    different = {}
    values, restricted = consul.values[function], set(consul.restricted[function])
    # For one that is not settled, mine.get gives Salt's value.
    for host in sorted(set(agents).difference(consul.unsettled.get(function, ()))):
        in_salt = _in_salt(cached.get(host, {}), function)
        in_consul: object = "restricted" if host in restricted else "missing"
        if host in values:
            in_consul = {"value": values[host]}
        if in_salt != in_consul and not (in_consul == "restricted" and in_salt != "missing"):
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
