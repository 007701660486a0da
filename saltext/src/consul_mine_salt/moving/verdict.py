"""Whether it is safe to switch a fleet to consul mode. No I/O."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from consul_mine_salt.moving import contents, decisions, hosts
from consul_mine_salt.moving.finding import Finding, problem
from consul_mine_salt.moving.fleet import Fleet


def of(fleet: Fleet, accepted: Collection[str] = (), full: bool = False) -> dict[str, Any]:
    """What `check` returns. `accepted` are names that the operator has looked at, and lets pass."""
    findings = _findings(fleet, accepted, full)
    problems = [finding.describe(full) for finding in findings if finding.blocks]
    notes = [finding.describe(full) for finding in findings if not finding.blocks]
    minions = f"{sum(minion.switching for minion in fleet.minions)} minion(s)"
    if problems:
        verdict = f"Not safe to switch {minions} yet. Mend the problems in their order, and check again."
    elif decisions.any_seen(fleet):
        verdict = f"Safe to switch {minions}: every call that has been seen has a decision."
    else:
        verdict = f"No problem found on {minions}, but no calls have been seen yet, so none was judged."
    return {"notes": notes, "problems": problems, "verdict": verdict}


def _findings(fleet: Fleet, accepted: Collection[str], full: bool) -> list[Finding]:
    if not fleet.minions:
        return [problem("No minion matches.", "Run this on the master that has accepted their keys.")]
    return [
        *hosts.master(fleet),
        *hosts.agents(fleet, accepted),
        *hosts.agentless(fleet),
        *hosts.extensions(fleet),
        *contents.values(fleet, accepted),
        *contents.grains(fleet, accepted),
        *decisions.undecided(fleet, accepted, full),
        *decisions.remembering(fleet),
        *decisions.unused_rules(fleet),
        *decisions.private_grains(fleet),
    ]
