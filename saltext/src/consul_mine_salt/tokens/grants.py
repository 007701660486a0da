"""A Consul policy and token for each minion, from the master. No token leaves here but by the store."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

import salt.utils.master

from consul_mine_salt import options, programs
from consul_mine_salt.errors import MineError, ProgramFailed
from consul_mine_salt.master import minions
from consul_mine_salt.node import Node
from consul_mine_salt.reading import agentless
from consul_mine_salt.reading.question import Scope
from consul_mine_salt.tokens import needs as token_needs
from consul_mine_salt.tokens.store import TokenStore

log = logging.getLogger(__name__)

# By minion.
Table = dict[str, dict[str, Any]]

_SECONDS_FOR_A_HOST = 1
# A function that fails for its own reasons looks like one that is denied, and may do so for ever.
_RENEW_AGAIN_AFTER = 60
_REFUSALS_SHOWN = 20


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
    env = _acl_environment(node)
    targeted = _targeted(node, tgt, tgt_type)
    replies = _ask_for_needs(node, targeted)
    hosts = _needs(node, targeted, replies, options.names("names", names))
    flags = ["--test"] if test else []
    outcomes = _run_grant(node, hosts, [*flags, "--rotate"] if rotate else flags, env)
    changed = _store(node, outcomes, test)
    if changed and not test:
        minions.ask(node, changed, "list", "saltutil.refresh_pillar", wait=True)
    if retire:
        _retire(node, outcomes, hosts, replies, flags, env)
    return _summary(outcomes, test)


def revoke(node: Node, hosts: object, test: object = False) -> dict[str, Any]:
    """Takes ids and never a target, since the keys are often deleted already."""
    ids = list(map(str, hosts)) if isinstance(hosts, list) else options.names("the id", hosts)
    test = options.boolean("test", test)
    arguments = [*(["--test"] if test else []), "--", *ids]
    wait = _SECONDS_FOR_A_HOST * len(ids)
    had = json.loads(
        programs.run(node, programs.QUERY, "revoke", arguments, env=_acl_environment(node), wait=wait)
    )
    if not test:
        for minion in ids:
            TokenStore(node.opts).delete(minion)
    return {
        "revoked": [minion for minion in had if had[minion]],
        "had_no_token": [minion for minion in had if not had[minion]],
        "test": test,
    }


def keep_current(node: Node) -> None:
    """Renews the policies of the hosts that show, in Consul, that they may lack a rule. Makes no token."""
    env = _acl_environment(node)
    flags = ["--out=report", "--min-hosts=0", *_datacenter_flags(node)]
    presence = programs.run(node, programs.QUERY, "presence", flags, env=env)
    lacking = {
        host: (facts["failing"], facts["unindexed"])
        for host, facts in json.loads(presence).items()
        if (facts["failing"] or facts["unindexed"]) and facts["state"] in ("up", "drained", "unready")
    }
    last_lacking, last_time = node.context.get("consul_mine.renewed", ({}, 0))
    is_recent = time.monotonic() < last_time + _RENEW_AGAIN_AFTER
    due = [host for host in lacking if not is_recent or lacking[host] != last_lacking.get(host)]
    if not due:
        return
    outcomes = _run_grant(node, {host: {} for host in due}, ["--update-only"], env)
    node.context["consul_mine.renewed"] = (lacking, last_time if is_recent else time.monotonic())
    for minion, outcome in outcomes.items():
        if "refused" in outcome:
            log.error("The Consul policy of %r was not renewed: %r", minion, outcome["refused"])
        elif outcome["changes"]:
            log.info("Renewed the Consul policy of %r", minion)


def _acl_environment(node: Node) -> dict[str, str]:
    token = node.option("consul_mine:acl_token")
    if not token:
        raise MineError('set consul_mine:acl_token in the master\'s config: a token with acl = "write"')
    if node.opts.get("pillar_opts"):
        raise MineError(
            "pillar_opts gives every minion the master's config, and so consul_mine:acl_token; "
            "turn it off, and replace that token"
        )
    return {"CONSUL_HTTP_TOKEN": str(token)}


def _datacenter_flags(node: Node) -> list[str]:
    return Scope.of(node, strict=None, datacenter=None, allow_partial=None, skip_empty=None).host_flags()


def _with_agents(node: Node) -> set[str]:
    """The accepted minions, less those that the master's config calls agentless."""
    accepted = set(minions.matching(node, "*", "glob"))
    if target := agentless.target(node):
        return accepted.difference(minions.matching(node, target, "compound_pillar_exact", greedy=False))
    return accepted


def _targeted(node: Node, tgt: object, tgt_type: str) -> list[str]:
    matched = minions.matching(node, str(tgt) if isinstance(tgt, int) else tgt, tgt_type, greedy=False)
    if tgt_type == "list" and (unknown := set(options.names("the target", tgt)).difference(matched)):
        raise MineError(f"the master has accepted no key of {', '.join(sorted(unknown))}")
    targeted = sorted(_with_agents(node).intersection(matched))
    if not targeted:
        raise MineError(f"no minion matches {tgt!r}")
    return targeted


def _ask_for_needs(node: Node, ids: list[str]) -> Table:
    """A minion that is down, or lacks the extension, has no reply."""
    returns = minions.ask(node, ids, "list", "consul_mine.needs")
    return {minion: reply.value for minion, reply in returns.items() if isinstance(reply.value, dict)}


def _needs(node: Node, ids: list[str], replies: Table, names: Sequence[str]) -> Table:
    cache = salt.utils.master.MasterPillarUtil(
        ids, "list", grains_fallback=False, pillar_fallback=False, opts=node.opts
    )
    grains, pillars, mines = (
        cache.get_minion_grains(),
        cache.get_minion_pillar(),
        cache.get_cached_mine_data(),
    )
    return {
        minion: token_needs.combine(
            replies.get(minion, {}),
            grains.get(minion) or {},
            pillars.get(minion) or {},
            [*names, *(mines.get(minion) or {})],
        )
        for minion in ids
    }


def _run_grant(node: Node, hosts: Table, flags: Sequence[str], env: Mapping[str, str]) -> Table:
    nodes = node.option("consul_mine:nodes") or {}
    if not isinstance(nodes, Mapping):
        raise MineError("consul_mine:nodes is to be a mapping from a minion's id to its Consul node")
    document = {
        "hosts": hosts,
        "fleet": sorted(_with_agents(node)),
        "nodes": {str(minion): str(name) for minion, name in nodes.items()},
    }
    flags = [*flags, *_datacenter_flags(node)]
    wait = _SECONDS_FOR_A_HOST * len(hosts)
    try:
        return dict(
            json.loads(
                programs.run(node, programs.QUERY, "grant", flags, json.dumps(document), env, wait=wait)
            )
        )
    except ProgramFailed as failure:
        # Some hosts were refused, and the rest have their tokens.
        if failure.kind != "no":
            raise
        return dict(json.loads(failure.output))


def _store(node: Node, outcomes: Table, test: bool) -> list[str]:
    """Returns the minions whose pillar changes."""
    store, changed = TokenStore(node.opts), []
    for minion, outcome in outcomes.items():
        if "refused" in outcome:
            continue
        stored = store.read(minion)
        if stored and outcome["token"] in (stored, None):
            continue
        changed.append(minion)
        if "token created" not in outcome["changes"]:
            outcome["changes"].append("token put in pillar")
        if not test:
            store.write(minion, outcome["token"])
    return changed


def _retire(
    node: Node, outcomes: Table, hosts: Table, replies: Table, flags: Sequence[str], env: Mapping[str, str]
) -> None:
    """Deletes the old tokens of the minions that say they use the newest, and refuses the others."""
    store, ready = TokenStore(node.opts), {}
    for minion, outcome in outcomes.items():
        if not outcome.get("old_tokens"):
            continue
        if token_needs.uses_only(replies.get(minion, {}), store.read(minion) or ""):
            ready[minion] = hosts[minion]
        elif "tokens" in replies.get(minion, {}):
            outcome["refused"] = "it still uses an old token; apply the formula there, and retire again"
        else:
            outcome["refused"] = "it did not say which token it uses; revoke it if it is gone"
    if ready:
        for minion, outcome in _run_grant(node, ready, [*flags, "--retire"], env).items():
            changes = dict.fromkeys([*outcomes[minion]["changes"], *outcome.get("changes", [])])
            outcomes[minion] = {**outcome, "changes": list(changes)}


def _summary(outcomes: Table, test: bool) -> dict[str, Any]:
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
