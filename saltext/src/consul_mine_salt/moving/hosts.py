"""What `check` finds about the master and the hosts themselves. No I/O."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from consul_mine_salt.moving.finding import Finding, note, problem
from consul_mine_salt.moving.fleet import Fleet


def master(fleet: Fleet) -> Iterator[Finding]:
    if fleet.master_problems:
        yield problem("This master is not set up.", "\n".join(fleet.master_problems))


def agents(fleet: Fleet, accepted: Collection[str]) -> Iterator[Finding]:
    agentless = fleet.agentless()
    without = [minion for minion in fleet.minions if not minion.has_agent and minion.id not in agentless]
    if hosts := [minion.id for minion in without if minion.reply]:
        yield problem(
            "No agent publishes these minions, so they would drop out of every answer: {hosts}",
            "Install and start it there. Match those that cannot run it with consul_mine:agentless.",
            hosts,
        )
    if hosts := [minion.id for minion in without if not minion.reply]:
        yield note(
            "These have no agent and did not answer, so they count as down, and will drop out: {hosts}",
            "If one is only away for now, check again when it is back.",
            hosts,
        )
    if hosts := [minion.id for minion, published in fleet.with_agent() if published.state != "up"]:
        yield note(
            "These are drained or unready, so default answers will leave them out: {hosts}",
            "`salt-run consul_mine.presence` says why.",
            hosts,
        )
    if hosts := [host for host in fleet.strangers if host not in accepted]:
        yield problem(
            "These have an agent and no Salt key, and would join the answers: {hosts}",
            "Stop the agent of any that should not. For the others, check with accept=ID,ID.",
            hosts,
        )


def agentless(fleet: Fleet) -> Iterator[Finding]:
    matched = fleet.agentless()
    if hosts := [minion.id for minion in fleet.minions if minion.id in matched and minion.published]:
        yield problem(
            "consul_mine:agentless matches hosts that have an agent, or had one: {hosts}",
            "Narrow the target. If the agent is gone for good, run `consul-mine forget ID`.",
            hosts,
        )
    needed = {minion.id for minion in fleet.minions if minion.id in matched and not minion.published}
    missed = {name: needed - set(fleet.agentless_for(reader)) for name, reader in fleet.readers().items()}
    if readers := [name for name, hosts_missed in missed.items() if hosts_missed]:
        yield problem(
            "consul_mine:agentless leaves out {names} when it is read on: {hosts}",
            "Give it one value in the master's config and in every minion's config or pillar.",
            readers,
            set().union(*missed.values()),
        )


def extensions(fleet: Fleet) -> Iterator[Finding]:
    agentless = fleet.agentless()
    minions = [minion for minion in fleet.minions if minion.switching and minion.id not in agentless]
    if hosts := [minion.id for minion in minions if minion.has_agent and not minion.reply]:
        yield problem(
            "These have an agent, but their minions did not answer: {hosts}",
            "Start the minions, or raise `timeout` in the master's config.",
            hosts,
        )
    if hosts := [m.id for m in minions if m.reply and not m.reply.reader and not m.reply.error]:
        yield problem(
            "These have no extension, and would go on reading Salt's mine: {hosts}",
            "Install it there, or run: salt '*' saltutil.sync_all",
            hosts,
        )
    if errors := {m.id: m.reply.error for m in minions if m.has_agent and m.reply and m.reply.error}:
        yield problem(
            "These cannot use the mine in Consul: {hosts}. The first says: {names}",
            "Mend that. To see what each one says, run: salt '*' consul_mine.describe",
            errors,
            [errors[min(errors)]],
        )
    if hosts := [m.id for m in minions if m.has_agent and m.reader and m.reader.mode == "stock"]:
        yield problem(
            "These are in stock mode, so what they send does not reach Consul: {hosts}",
            "Set consul_mine:mode to mirror there, and run: salt '*' mine.update",
            hosts,
        )
