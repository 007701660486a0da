"""What `check` finds about who can read a value, and which values should outlast their host. No I/O."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase

from consul_mine_salt.moving.finding import Finding, note, problem
from consul_mine_salt.moving.fleet import Fleet

_SECRET_NAME = re.compile("passw(or)?d|secret|token|credential|private_?key", re.IGNORECASE)
_LASTING_NAME = re.compile(
    r"cert|x509|fingerprint|(^|[\W_])(ca|crt|pem|(pub|host)?keys?)($|[\W_])", re.IGNORECASE
)
_LASTING_TEXT = re.compile(r"-----BEGIN |^(ssh-(rsa|ed25519)|ecdsa-sha2-\S+) ")


def secret_names(fleet: Fleet) -> set[str]:
    return {
        name
        for name, function, value in _public_values(fleet)
        if _SECRET_NAME.search(name) or _holds_secret(value, by_key=not function.startswith("grains."))
    }


def secrets(names: Collection[str]) -> Iterator[Finding]:
    if names:
        yield problem(
            "These look like secrets, and in Consul every reader can see them: {names}",
            "List them in consul_mine:master_only, or send them with allow_tgt. "
            "For one that is no secret, check with accept=NAME.",
            names=names,
        )


def mine_get(fleet: Fleet, accepted: Collection[str]) -> Iterator[Finding]:
    if fleet.mine_get is None:
        return
    acls = {_allowed_patterns(fleet.mine_get, minion.id) for minion in fleet.minions}
    public = {name for name, _, _ in _public_values(fleet)}
    names = [
        name for name in public if not all(any(re.match(p, name) for p in patterns) for patterns in acls)
    ]
    if names and "mine_get" not in accepted:
        yield problem(
            "The master's mine_get ACL does not apply to Consul, so every reader would see: {names}",
            "List those that must stay private in consul_mine:master_only. Then check with accept=mine_get.",
            names=names,
        )
    else:
        yield note(
            "The master's mine_get ACL does not apply to Consul.",
            "It goes on guarding the values that have allow_tgt or are master_only.",
        )


def lasting(fleet: Fleet) -> Iterator[Finding]:
    rules = [rule for options in fleet.readers().values() for rule in options.include_down]
    # A rule that names only a target says nothing about a function.
    covered = {rule["fun"] for rule in rules if rule["tgt"] is None or rule["fun"] != "*"}
    names = {
        name
        for minion in fleet.minions
        for name, value in minion.mine.items()
        if _LASTING_NAME.search(f"{name} {minion.function_of(name)}")
        or any(map(_LASTING_TEXT.search, _texts(value)))
    }
    if uncovered := [name for name in names if not any(fnmatchcase(name, glob) for glob in covered)]:
        yield note(
            "These look like certificates or keys, which readers will lose while their host is down: {names}",
            "Add a rule such as {fun: NAME} to consul_mine:include_down, on the minions and the master.",
            names=uncovered,
        )


def _public_values(fleet: Fleet) -> Iterator[tuple[str, str, object]]:
    """The name, function and value of all that is in Consul, or is on its way there."""
    agentless = fleet.agentless()
    for minion in fleet.minions:
        if minion.id in agentless or not (minion.reply or minion.has_agent):
            continue
        on_the_way = {
            name: minion.mine[name]
            for name in minion.only_in_salt()
            if not fleet.stays_on_master(minion, name)
        }
        there = minion.published.values if minion.published else {}
        for name, value in {**on_the_way, **there}.items():
            yield name, minion.function_of(name), value


def _allowed_patterns(acl: object, minion: str) -> frozenset[str]:
    """As the master reads its ACL: regular expressions of ids, each with a list of those of functions."""
    entries = acl.items() if isinstance(acl, Mapping) else ()
    lists = [patterns for ids, patterns in entries if isinstance(patterns, list) and re.match(ids, minion)]
    return frozenset(pattern for patterns in lists for pattern in patterns)


def _holds_secret(value: object, by_key: bool) -> bool:
    """The agent's filter deals with the keys of grains, so those are not judged `by_key`."""
    if isinstance(value, Mapping):
        if by_key and any(item and _SECRET_NAME.search(str(key)) for key, item in value.items()):
            return True
        return any(_holds_secret(item, by_key) for item in value.values())
    if isinstance(value, (list, tuple)):
        return any(_holds_secret(item, by_key) for item in value)
    return any("PRIVATE KEY" in text for text in _texts(value))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
    elif isinstance(value, (str, bytes)):
        yield str(value)
