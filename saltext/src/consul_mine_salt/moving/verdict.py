"""Whether it is safe to switch a fleet to consul mode. No I/O."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from consul_mine_salt.moving import contents, exposure, hosts
from consul_mine_salt.moving.finding import Finding, problem
from consul_mine_salt.moving.fleet import Fleet


def of(fleet: Fleet, accepted: Collection[str] = (), full: bool = False) -> dict[str, Any]:
    """What `check` returns. `accepted` are names that the operator has looked at, and lets pass."""
    findings = _findings(fleet, accepted)
    problems = [finding.describe(full) for finding in findings if finding.blocks]
    notes = [finding.describe(full) for finding in findings if not finding.blocks]
    count = len(fleet.minions)
    safe = f"Safe to switch {count} minion(s): mine.get will give Salt's answers, less hosts that are down."
    unsafe = f"Not safe to switch {count} minion(s) yet. Mend the problems in their order, and check again."
    return {"notes": notes, "problems": problems, "verdict": unsafe if problems else safe}


def _findings(fleet: Fleet, accepted: Collection[str]) -> list[Finding]:
    if not fleet.minions:
        return [
            problem("This master has no minions.", "Run this on the master that has accepted their keys.")
        ]
    secrets = exposure.secret_names(fleet) - set(accepted)
    # Secrets come first, since the fixes after them put values into Consul.
    return [
        *exposure.secrets(secrets),
        *exposure.mine_get(fleet, accepted),
        *hosts.agents(fleet),
        *hosts.agentless(fleet),
        *hosts.extensions(fleet),
        *contents.lost(fleet, accepted, secrets),
        *contents.changed(fleet, accepted),
        *contents.grains(fleet, accepted),
        *contents.added(fleet),
        *hosts.remembering(fleet),
        *exposure.lasting(fleet),
    ]
