"""What `check` finds about values and grains that would change. No I/O."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase

from consul_mine_salt.moving.finding import Finding, note, problem
from consul_mine_salt.moving.fleet import Fleet, Minion, Published
from consul_mine_salt.publishing.values import plain

# Two runs of these never agree.
_EVER_CHANGING = ("status.*", "disk.*", "ps.*")
# These describe Salt's process or the network of the moment, so the two stores seldom have the same.
_PASSING_GRAINS = {
    *("pid", "cwd", "path", "systempath", "pythonpath", "pythonexecutable", "shell", "locale_info"),
    *("username", "groupname", "uid", "gid", "master"),
    *("dns", "fqdns", "fqdn_ip4", "fqdn_ip6", "ip_gw", "ip4_gw", "ip6_gw", "ipv4", "ipv6"),
    *("ip_interfaces", "ip4_interfaces", "ip6_interfaces", "hwaddr_interfaces"),
}


def values(fleet: Fleet, accepted: Collection[str]) -> Iterator[Finding]:
    different = [
        (minion.id, name)
        for minion, published in _to_compare(fleet)
        for name in minion.mine.keys() - published.with_master - set(accepted)
        if name not in published.values or not _agree(minion, name, published.values[name])
    ]
    if different:
        yield problem(
            "Consul lacks the value that Salt's mine has for {names}, of: {hosts}",
            "Run mine.update or mine.send there. `salt-run consul_mine.compare` shows both. "
            "If it is meant to differ, check with accept=NAME.",
            *zip(*different),
        )
    added = [
        (minion.id, name)
        for minion, published in _to_compare(fleet)
        for name in published.values.keys() - minion.mine.keys() - published.with_master
    ]
    if added:
        yield note(
            "Only Consul has {names} for these, so they will join its answers: {hosts}",
            "If they should not, take the name out of their agent.yaml, or delete it there.",
            *zip(*added),
        )


def grains(fleet: Fleet, accepted: Collection[str]) -> Iterator[Finding]:
    different = []
    for minion, published in _to_compare(fleet):
        withheld = {path.partition(":")[0] for path in published.withheld_grains}
        for name in minion.grains.keys() - _PASSING_GRAINS - withheld - set(accepted):
            if name not in published.grains or _as_text(minion.grains[name]) != _as_text(
                published.grains[name]
            ):
                different.append((minion.id, name))
    if different:
        yield problem(
            "Targets would change: Consul lacks the master's value of the grain {names}, on: {hosts}",
            "Run saltutil.refresh_grains and then mine.update there, or check with accept=GRAIN.",
            *zip(*different),
        )


def _to_compare(fleet: Fleet) -> Iterator[tuple[Minion, Published]]:
    """A minion that is to switch and does not mirror differs for a reason that is reported already."""
    for minion, published in fleet.with_agent():
        if not minion.switching or (minion.reader and minion.reader.mode != "stock"):
            yield minion, published


def _agree(minion: Minion, name: str, in_consul: object) -> bool:
    in_salt, function = minion.mine[name], minion.reply.functions.get(name, name) if minion.reply else name
    if any(fnmatchcase(function, glob) for glob in _EVER_CHANGING):
        return True
    if function in ("grains.items", "grains.item"):
        in_salt, in_consul = _lasting_grains(in_salt), _lasting_grains(in_consul)
    return _as_text(in_salt) == _as_text(in_consul)


def _lasting_grains(value: object) -> object:
    if not isinstance(value, Mapping):
        return value
    return {name: grain for name, grain in value.items() if name not in _PASSING_GRAINS}


def _as_text(value: object) -> str:
    """JSON, since Python takes 1 and True for equal."""
    try:
        return json.dumps(plain(value), sort_keys=True)
    except ValueError:
        return repr(value)
