"""A Consul policy and token for each minion, from the master. No token leaves here but by the store."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import salt.utils.master

from consul_mine_salt import options, programs
from consul_mine_salt.errors import MineError, ProgramFailed
from consul_mine_salt.master import minions
from consul_mine_salt.node import Node
from consul_mine_salt.tokens import needs
from consul_mine_salt.tokens.store import TokenStore

log = logging.getLogger(__name__)

ByMinion = dict[str, dict[str, Any]]

ACL_TOKEN = "consul_mine:acl_token"

_SECONDS_FOR_A_HOST = 1
_REFUSALS_SHOWN = 20
# What each render of pillar waits while Consul is down.
_TIMEOUT_IN_PILLAR = "1s"


def grant(
    node: Node,
    tgt: object,
    tgt_type: str,
    names: object = None,
    rotate: object = False,
    retire: object = False,
    test: object = False,
) -> dict[str, Any]:
    """Does all that it can, and then fails if any minion was refused."""
    rotate, retire = options.boolean("rotate", rotate), options.boolean("retire", retire)
    test = options.boolean("test", test)
    if rotate and retire:
        raise MineError("rotate first, let the minions take their new tokens, and only then retire")
    # Fails before any minion is asked.
    _acl_environment(node)
    targeted = _targeted(node, tgt, tgt_type)
    replies = ask_for_needs(node, targeted)
    hosts = needs_of(node, targeted, replies, options.names("names", names))
    flags = ["--test"] if test else []
    outcomes = run_grant(node, hosts, [*flags, "--rotate"] if rotate else flags)
    changed = keep(node, outcomes, test)
    if changed and not test:
        minions.ask(node, changed, "list", "saltutil.refresh_pillar", wait=True)
    if retire:
        _retire(node, outcomes, hosts, replies, flags)
    return _summary(outcomes, test)


def revoke(node: Node, hosts: object, test: object = False, by_hand: bool = True) -> dict[str, Any]:
    """Takes ids and never a target, since the keys are often deleted already."""
    ids = list(map(str, hosts)) if isinstance(hosts, list) else options.names("the id", hosts)
    test = options.boolean("test", test)
    had = _run(node, "revoke", [*(["--test"] if test else []), "--", *ids], hosts=len(ids))
    if not test:
        store = TokenStore(node.opts)
        with store.granted() as granted:
            granted.remove(set(ids), revoked=False)
            if by_hand:
                granted.remove(minions.accepted(node).intersection(ids), revoked=True)
            for minion in ids:
                store.delete(minion)
    return {
        "revoked": [minion for minion in had if had[minion]],
        "had_no_token": [minion for minion in had if not had[minion]],
        "test": test,
    }


def for_pillar(opts: Mapping[str, Any], minion: str) -> str | None:
    """The minion's token. Another master may have replaced the stored one, so Consul is asked first."""
    store = TokenStore(opts)
    token = store.read(minion)
    settings = {**(opts.get("consul_mine") or {}), "timeout": _TIMEOUT_IN_PILLAR}
    if token is None or not settings.get("acl_token"):
        return token
    node = Node({**opts, "consul_mine": settings}, {}, {}, is_runner=True)
    if not _is_refused(node, minion, token):
        return token
    try:
        if listing(node).get(minion, {}).get("accessor"):
            keep(node, run_grant(node, {minion: {}}))
            return store.read(minion)
        store.delete(minion)
    except MineError as error:
        log.error("Consul refuses the stored token of %r, and cannot give its current one: %s", minion, error)
        return token
    return None


def _is_refused(node: Node, minion: str, token: str) -> bool:
    words = ["--min-hosts=0", "--tgt-type=list", "--", "-"]
    try:
        programs.run(node, programs.QUERY, "hosts", words, minion, {"CONSUL_HTTP_TOKEN": token}, quiet=True)
    except MineError as error:
        return isinstance(error, ProgramFailed) and error.kind == "denied"
    return False


def masters_own(node: Node) -> dict[str, str]:
    """Makes the master a token that may evict, and returns the environment that uses it.

    Empty without an `acl_token`, or while Consul's ACLs are off.
    """
    if not node.option(ACL_TOKEN):
        return {}
    try:
        made = programs.run(node, programs.QUERY, "grant", ["--master"], env=_acl_environment(node))
    except ProgramFailed as failure:
        if "ACL support disabled" in str(failure):
            return {}
        raise
    store = TokenStore(node.opts)
    store.write_masters_own(json.loads(made)["token"])
    return {"CONSUL_HTTP_TOKEN_FILE": str(store.masters_own)}


def listing(node: Node) -> ByMinion:
    return _run(node, "grant", ["--list"])


def ask_for_needs(node: Node, ids: list[str]) -> ByMinion:
    """A minion that is down, or lacks the extension, has no reply."""
    returns = minions.ask(node, ids, "list", "consul_mine.needs")
    return {minion: reply.value for minion, reply in returns.items() if isinstance(reply.value, dict)}


def needs_of(node: Node, ids: list[str], replies: ByMinion, names: Sequence[str] = ()) -> ByMinion:
    cache = salt.utils.master.MasterPillarUtil(
        ids, "list", grains_fallback=False, pillar_fallback=False, opts=node.opts
    )
    pillars, mines = cache.get_minion_pillar(), cache.get_cached_mine_data()
    return {
        minion: needs.combine(
            replies.get(minion, {}), pillars.get(minion) or {}, [*names, *(mines.get(minion) or {})]
        )
        for minion in ids
    }


def run_grant(node: Node, hosts: ByMinion, flags: Sequence[str] = ()) -> ByMinion:
    try:
        return _run(node, "grant", flags, json.dumps({"hosts": hosts}), len(hosts))
    except ProgramFailed as failure:
        # Some hosts were refused, and the rest have their tokens.
        if failure.kind == "no":
            with suppress(ValueError):
                return dict(json.loads(failure.output))
        raise


def keep(node: Node, outcomes: ByMinion, test: bool = False) -> list[str]:
    """Stores the tokens that `run_grant` gave. Returns the minions whose pillar changes."""
    store, changed = TokenStore(node.opts), []
    given = {minion: outcome for minion, outcome in outcomes.items() if "refused" not in outcome}
    for minion, outcome in given.items():
        stored = store.read(minion)
        if stored and outcome["token"] in (stored, None):
            continue
        changed.append(minion)
        if "token created" not in outcome["changes"]:
            outcome["changes"].append("token put in pillar")
    if not test:
        with store.granted() as granted:
            for minion in changed:
                store.write(minion, given[minion]["token"])
            granted.add({minion: outcome["accessor"] for minion, outcome in given.items()})
    return changed


def _run(
    node: Node, command: str, arguments: Sequence[str], stdin: str = "", hosts: int = 0
) -> dict[str, Any]:
    words, env = [*minions.datacenter_flags(node), *arguments], _acl_environment(node)
    text = programs.run(node, programs.QUERY, command, words, stdin, env, wait=_SECONDS_FOR_A_HOST * hosts)
    return dict(json.loads(text))


def _acl_environment(node: Node) -> dict[str, str]:
    token = node.option(ACL_TOKEN)
    if not token:
        raise MineError(f'set {ACL_TOKEN} in a file of the master\'s master.d: a token with acl = "write"')
    if node.opts.get("pillar_opts"):
        raise MineError(
            f"pillar_opts gives every minion the master's config, and so {ACL_TOKEN}; "
            "turn it off, and replace that token"
        )
    return {"CONSUL_HTTP_TOKEN": str(token)}


def _targeted(node: Node, tgt: object, tgt_type: str) -> list[str]:
    matched = minions.matching(node, str(tgt) if isinstance(tgt, int) else tgt, tgt_type, greedy=False)
    if tgt_type == "list" and (unknown := set(options.names("the target", tgt)).difference(matched)):
        raise MineError(f"the master has accepted no key of {', '.join(sorted(unknown))}")
    targeted = sorted(minions.with_agents(node).intersection(matched))
    if not targeted:
        raise MineError(f"no minion matches {tgt!r}")
    return targeted


def _retire(node: Node, outcomes: ByMinion, hosts: ByMinion, replies: ByMinion, flags: Sequence[str]) -> None:
    """Deletes the old tokens of the minions that say they use the newest, and refuses the others."""
    store, ready = TokenStore(node.opts), {}
    for minion, outcome in outcomes.items():
        if not outcome.get("old_tokens"):
            continue
        if needs.uses_only(replies.get(minion, {}), store.read(minion) or ""):
            ready[minion] = hosts[minion]
        elif "tokens" in replies.get(minion, {}):
            outcome["refused"] = "it still uses an old token; apply the formula there, and retire again"
        else:
            outcome["refused"] = "it did not say which token it uses; revoke it if it is gone"
    if ready:
        for minion, outcome in run_grant(node, ready, [*flags, "--retire"]).items():
            changes = dict.fromkeys([*outcomes[minion]["changes"], *outcome.get("changes", [])])
            outcomes[minion] = {**outcome, "changes": list(changes)}


def _summary(outcomes: ByMinion, test: bool) -> dict[str, Any]:
    refusals = [
        f"{minion}: {outcome['refused']}" for minion, outcome in outcomes.items() if "refused" in outcome
    ]
    if refusals:
        rest = "would be" if test else "are"
        heading = f"{len(refusals)} of {len(outcomes)} minions were refused, and any others {rest} done"
        raise MineError("\n".join([heading, *refusals[:_REFUSALS_SHOWN]]))
    return {
        "changed": {minion: outcome["changes"] for minion, outcome in outcomes.items() if outcome["changes"]},
        "unchanged": sum(not outcome["changes"] for outcome in outcomes.values()),
        "to_retire": [minion for minion, outcome in outcomes.items() if outcome["old_tokens"]],
        "test": test,
    }
