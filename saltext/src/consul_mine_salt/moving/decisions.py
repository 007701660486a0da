"""What `check` finds about the calls that the fleet makes. No I/O."""

from __future__ import annotations

import glob
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from consul_mine_salt.moving.finding import Finding, note, problem
from consul_mine_salt.moving.fleet import Fleet
from consul_mine_salt.reading.calls import Call
from consul_mine_salt.reading.rules import Rule, quoted

_CALLS_SHOWN = 20
_GRAIN_TERM = re.compile(r"(?:^|\s)(?:[GP]@([^:\s]+)|[GP](\S)@(\S+?)\2)")
_NODEGROUP_TERM = re.compile(r"(?:^|\s)N@(\S+)")


def any_seen(fleet: Fleet) -> bool:
    return any(reader.calls for reader in fleet.readers().values())


def undecided(fleet: Fleet, accepted: Collection[str], full: bool) -> Iterator[Finding]:
    readers = fleet.readers()
    calls = [(name, a.call) for name, reader in readers.items() for a in reader.calls if not a.decided_by]
    if calls:
        rules = sorted({f"    - {Rule(glob.escape(call.fun), call.tgt)}" for _, call in calls})
        shown = rules if full else rules[:_CALLS_SHOWN]
        lines = [
            "For each call, keep one of its two rules, in the options of those that make it:",
            "consul_mine:",
            "  include_down:  # a host stays while it is down, as a member of an ensemble must",
            *shown,
            "  live_only:  # a host leaves while it is down, as a backend must",
            *shown,
        ]
        if len(shown) < len(rules):
            lines.append(f"# and {len(rules) - len(shown)} more, which full=True shows")
        yield problem(
            f"No rule, or one that is in both lists, says whether {len(rules)} call(s) should count hosts "
            "that are down, on: {hosts}",
            "\n".join(lines),
            [name for name, _ in calls],
        )
    overflowed = [name for name, reader in readers.items() if reader.overflowed]
    if overflowed and "overflow" not in accepted:
        yield problem(
            "The record of calls has overflowed, so some are not known, on: {hosts}",
            "Cover their calls with rules that name only `fun`. Then check with accept=overflow.",
            overflowed,
        )
    if not any_seen(fleet):
        yield note(
            "No calls of mine.get have been seen yet.",
            "Have the fleet make them, as with `salt '*' state.apply test=True`, and check again.",
        )


def unused_rules(fleet: Fleet) -> Iterator[Finding]:
    """A rule may be for the calls of any reader, so this needs the whole fleet."""
    rules = [item for reader in fleet.readers().values() for item in reader.rules.items()]
    unused = {rule for rule, _ in rules} - {rule for rule, is_used in rules if is_used}
    if unused and fleet.master:
        yield note(
            "These rules cover no call that has been seen: {names}",
            "`salt-run consul_mine.readers` lists the calls.",
            names=unused,
        )


def remembering(fleet: Fleet) -> Iterator[Finding]:
    calls = {a.call for reader in fleet.readers().values() for a in reader.calls if a.include_down}
    pairs = [
        (minion.id, call.fun)
        for minion, published in fleet.with_agent()
        if not published.remembers
        for call in calls
        if minion.id in fleet.targeted.get(call, ())
        and (call.fun in minion.mine or call.fun in published.values)
    ]
    if pairs:
        yield problem(
            "Calls for {names} count hosts that are down, and Consul would not keep these for good: {hosts}",
            "Set `remember: true` under consul_mine there, and run: salt '*' mine.update",
            *zip(*pairs),
        )


def private_grains(fleet: Fleet) -> Iterator[Finding]:
    readers = fleet.readers().values()
    calls = {asked.call for reader in readers for asked in reader.calls}
    targeted = {name for call in calls for name in _grains_of(call, fleet.nodegroups)}
    private = {path for _, published in fleet.with_agent() for path in published.private_grains}
    if paths := {path for path in private if path.partition(":")[0] in targeted}:
        listed = sorted(paths.union(*(reader.public_grains for reader in readers)))
        yield note(
            "Calls target private grains, which takes a trip to the master each time: {names}",
            "If every reader of Consul may see them, add this under consul_mine:\n"
            f"  public_grains: [{', '.join(map(quoted, listed))}]",
            names=paths,
        )


def _grains_of(call: Call, nodegroups: Mapping[str, Any]) -> set[str]:
    """The top-level grains that its target names, in nodegroups too."""
    if call.tgt_type in ("grain", "grain_pcre"):
        return {call.tgt.partition(":")[0]}
    texts = {"compound": [call.tgt], "nodegroup": [f"N@{call.tgt}"]}.get(call.tgt_type, [])
    grains: set[str] = set()
    unread = dict(nodegroups)
    while texts:
        text = texts.pop()
        grains.update(term[1] or term[3] for term in _GRAIN_TERM.finditer(text))
        for name in _NODEGROUP_TERM.findall(text):
            group = unread.pop(name, "")
            texts.append(" ".join(map(str, group)) if isinstance(group, list) else str(group))
    return grains
