"""What `copy` asks of each minion, and what it makes of the replies. No I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from consul_mine_salt.master.minions import Return
from consul_mine_salt.moving.finding import listing, printable
from consul_mine_salt.moving.fleet import Fleet

# By minion: the names that only Salt's mine has, as "values" and "markers". Every minion sees all of it.
Plan = dict[str, dict[str, list[str]]]

_OUTCOMES = ("copied", "marked", "not_listed")


def plan(fleet: Fleet) -> Plan:
    """Only the master can tell that a value has allow_tgt: a minion that may read its own sees it bare."""
    planned = {}
    for minion, _ in fleet.with_agent():
        names = sorted(minion.only_in_salt())
        markers = [name for name in names if fleet.stays_on_master(minion, name)]
        if names and minion.options:
            planned[minion.id] = {
                "values": [name for name in names if name not in markers],
                "markers": markers,
            }
    return planned


def summary(
    fleet: Fleet, returns: Mapping[str, Return], names: Collection[str], test: bool
) -> dict[str, Any]:
    """What `copy` returns."""
    hosts: dict[str, dict[str, list[str]]] = {outcome: defaultdict(list) for outcome in _OUTCOMES}
    failures, unreached, agentless = defaultdict(list), [], fleet.agentless()
    for minion in fleet.minions:
        if minion.id in agentless and not minion.has_agent:
            continue
        returned = returns.get(minion.id)
        if minion.reply is None:
            unreached.append(minion.id)
        elif not minion.only_in_salt():
            continue
        elif not minion.has_agent:
            failures["it has no agent; start one, or set consul_mine:agentless"].append(minion.id)
        elif minion.options is None:
            failures[printable(minion.reply.error or "it has no extension, or an older one")].append(
                minion.id
            )
        elif returned is None:
            unreached.append(minion.id)
        elif not isinstance(returned.value, Mapping):
            failures[printable(str(returned.value))].append(minion.id)
        else:
            for outcome in _OUTCOMES:
                for name in returned.value.get(outcome, ()):
                    hosts[outcome][printable(str(name))].append(minion.id)
            for cause in returned.value.get("failed", ()):
                failures[printable(str(cause))].append(minion.id)

    result = {
        "would_copy" if test else "copied": _brief(hosts["copied"]),
        "would_mark" if test else "marked": _brief(hosts["marked"]),
        "not_listed": _brief(hosts["not_listed"]),
        "not_found": [name for name in names if not any(name in minion.mine for minion in fleet.minions)],
        "failed": _brief(failures),
        "unreached": unreached,
    }
    return {key: value for key, value in result.items() if value} or {"comment": "There is nothing to copy."}


def is_complete(result: Mapping[str, Any]) -> bool:
    return not result.keys() & {"not_found", "failed", "unreached"}


def _brief(hosts: Mapping[str, list[str]]) -> dict[str, str]:
    return {key: listing(ids) for key, ids in hosts.items()}
