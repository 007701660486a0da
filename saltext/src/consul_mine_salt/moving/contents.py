"""What `check` finds about values and grains that would be lost, or would change. No I/O."""

from __future__ import annotations

import json
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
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
_NAMES_IN_COPY_LINE = 40

# A minion's id, and a name in its mine or grains.
Pairs = list[tuple[str, str]]


def lost(fleet: Fleet, accepted: Collection[str], secrets: Collection[str]) -> Iterator[Finding]:
    """`secrets` stay out of the copy line, which people paste."""
    pairs, to_list = [], Counter[str]()
    for minion, _ in fleet.with_agent():
        for name in minion.only_in_salt():
            if name in accepted:
                continue
            if not minion.defines(name) and not fleet.stays_on_master(minion, name):
                if name in secrets:
                    continue
                to_list[name] += 1
            pairs.append((minion.id, name))
    if pairs:
        listed = sorted(name for name, _ in to_list.most_common(_NAMES_IN_COPY_LINE) if name.isprintable())
        line = shlex.join(
            ["salt-run", "consul_mine.copy", *([f"names={','.join(listed)}"] if listed else [])]
        )
        yield problem(
            "Only Salt's mine has {names}, of: {hosts}",
            f"If every reader of Consul may see those that have no allow_tgt, run: {line}",
            *zip(*pairs),
        )


def changed(fleet: Fleet, accepted: Collection[str]) -> Iterator[Finding]:
    filtered: Pairs = []
    different: Pairs = []
    for minion, published in _mirroring(fleet):
        for name in minion.mine.keys() & published.values.keys() - set(accepted):
            function = minion.function_of(name)
            if not fleet.stays_on_master(minion, name) and _agree(
                function, minion.mine[name], published.values[name]
            ):
                continue
            is_filtered = function == "ssh.host_keys" or (
                function.startswith("grains.") and published.withheld_grains
            )
            (filtered if is_filtered else different).append((minion.id, name))
    if filtered:
        yield problem(
            "The secret filter changes the value of {names}, on: {hosts}",
            "Add the grain to the agents' public_grains, or the name to consul_mine:master_only, "
            "or check with accept=NAME.",
            *zip(*filtered),
        )
    if different:
        yield problem(
            "Consul has another value than Salt's mine for {names}, on: {hosts}",
            "Run mine.update or mine.send there. `consul_mine.compare` shows both. "
            "If it is meant to differ, check with accept=NAME.",
            *zip(*different),
        )


def added(fleet: Fleet) -> Iterator[Finding]:
    pairs = [
        (minion.id, name)
        for minion, published in fleet.with_agent()
        for name in published.values
        if name not in minion.mine
    ]
    if pairs:
        yield note(
            "Only Consul has {names} for these, so they will join its answers: {hosts}",
            "If they should not, set mine_functions in their agent.yaml, or delete the name there.",
            *zip(*pairs),
        )


def grains(fleet: Fleet, accepted: Collection[str]) -> Iterator[Finding]:
    different: Pairs = []
    for minion, published in _mirroring(fleet):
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
    if pairs := [(m.id, path) for m, published in fleet.with_agent() for path in published.withheld_grains]:
        yield note(
            "The secret filter withholds the grain {names}, on: {hosts}",
            "A target on one goes by way of the master. If it is no secret, list it in public_grains.",
            *zip(*pairs),
        )


def _mirroring(fleet: Fleet) -> Iterable[tuple[Minion, Published]]:
    """The others differ for a reason that is reported already."""
    return [pair for pair in fleet.with_agent() if pair[0].options and pair[0].options.mode != "stock"]


def _agree(function: str, in_salt: object, in_consul: object) -> bool:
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
