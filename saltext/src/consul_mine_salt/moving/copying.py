"""`copy`: each minion gives its agent what only Salt's mine holds of it, and is settled.

Jobs and their replies hold names, never values.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from salt.utils.mine import MINE_ITEM_ACL_ID

from consul_mine_salt import stock
from consul_mine_salt.errors import MineError
from consul_mine_salt.master import minions
from consul_mine_salt.moving.finding import listing, printable
from consul_mine_salt.node import Node
from consul_mine_salt.publishing import definitions, delivery, from_master, gone_back, privacy, service
from consul_mine_salt.publishing.entry import Entry
from consul_mine_salt.publishing.minion_report import MinionReport
from consul_mine_salt.reading import agentless
from consul_mine_salt.reading.question import Question

# The names in Salt's mine, as "values" and "markers", with the "hosts" that have just those.
Plan = list[dict[str, list[str]]]
Mines = Mapping[str, Mapping[str, Any]]

_OUTCOMES = ("copied", "marked", "not_listed")


def on_master(node: Node, tgt: object, tgt_type: str, names: list[str], test: bool) -> dict[str, Any]:
    mines = minions.cached_mines(node, tgt, tgt_type)
    if not mines:
        raise MineError(f"no minion matches {tgt!r}")
    job = plan(mines, node.names("consul_mine:master_only"), from_master.open_to_all(node.opts))
    returns = minions.ask(node, list(mines), "list", "consul_mine.copy", plan=job, names=names, test=test)
    return summary(mines, returns, mines.keys() - minions.with_agents(node), names, test)


def plan(mines: Mines, master_only: Collection[str], open_to_all: Sequence[str] | None) -> Plan:
    """Only the master can tell that a value has allow_tgt: a minion that may read its own sees it bare."""
    hosts = defaultdict(list)
    for minion, mine in mines.items():
        markers = {
            name
            for name, value in mine.items()
            if (isinstance(value, Mapping) and MINE_ITEM_ACL_ID in value)
            or privacy.is_listed(name, master_only)
            or not from_master.is_open(name, open_to_all)
        }
        hosts[frozenset(mine.keys() - markers), frozenset(markers)].append(minion)
    return [
        {"hosts": ids, "values": sorted(values), "markers": sorted(markers)}
        for (values, markers), ids in hosts.items()
    ]


def summary(
    mines: Mines,
    returns: Mapping[str, minions.Return],
    without_agent: Collection[str],
    names: Collection[str],
    test: bool,
) -> dict[str, Any]:
    """What the runner returns."""
    hosts: dict[str, dict[str, list[str]]] = {key: defaultdict(list) for key in (*_OUTCOMES, "failed")}
    unreached = []
    for minion in mines:
        returned = returns.get(minion)
        if returned and isinstance(returned.value, Mapping):
            for outcome, by_name in hosts.items():
                for name in returned.value.get(outcome, ()):
                    by_name[printable(str(name))].append(minion)
        elif minion in without_agent:
            continue
        elif returned is None:
            unreached.append(minion)
        else:
            cause = "it has no extension" if returned.is_unknown_function else str(returned.value)
            hosts["failed"][printable(cause)].append(minion)

    brief = {outcome: {key: listing(ids) for key, ids in hosts[outcome].items()} for outcome in hosts}
    result = {
        "would_copy" if test else "copied": brief["copied"],
        "would_mark" if test else "marked": brief["marked"],
        "not_listed": brief["not_listed"],
        "not_found": [name for name in names if not any(name in mine for mine in mines.values())],
        "failed": brief["failed"],
        "unreached": unreached,
    }
    return {key: value for key, value in result.items() if value} or {"comment": "There is nothing to copy."}


def is_complete(result: Mapping[str, Any]) -> bool:
    return not result.keys() & {"not_found", "failed", "unreached"}


def on_minion(node: Node, plan: Plan, names: Collection[str], test: bool) -> dict[str, list[str]]:
    """`names` are those to copy although no `mine_functions` defines them."""
    if agentless.is_this_minion(node):
        return {}
    if node.has_broken_pillar:
        raise MineError("pillar failed to render, so mine_functions and master_only are not known")
    own = next(group for group in plan if node.id in group["hosts"])
    in_salt = [*own["values"], *own["markers"]]
    defined = {name: Entry.from_definition(name, item) for name, item in definitions.configured(node).items()}
    status = service.status(node, quiet=True).facts
    sources = {name: run["source"] for name, run in status["runs"].items()}
    # Until the minion has reported, what its agent made of its config may differ from Salt's mine.
    has = {
        name: state
        for name, state in status["functions"].items()
        if state in ("ok", "restricted", "denied") and sources.get(name) not in ("default", "minion_config")
    }

    sent = MinionReport(node)
    configured = sent if "minion_report" in sources.values() else MinionReport(node, complete=True)
    outcome: dict[str, list[str]] = {key: [] for key in (*_OUTCOMES, "failed")}
    wanted = []
    for name in in_salt:
        entry = defined.get(name, Entry(name, name))
        if has.get(name) == "denied":
            outcome["failed"].append(f"{name}: the agent has it, and its token may not write it")
        elif has.get(name) == "ok" or (name in has and sources.get(name) == "minion_report"):
            continue
        elif name in own["markers"] or sent.privacy.why_kept(entry):
            if name not in has:
                (configured if name in defined else sent).mark(entry)
        elif name in defined or name in names:
            wanted.append(entry)
        else:
            outcome["not_listed"].append(name)

    for entry in _with_salts_values(node, wanted):
        report = configured if entry.name in defined else sent
        report.add(entry, hand_over=report.can_hand_over(entry) and entry.run(node).value == entry.value)
        if entry.name in has and "restricted" in report.functions[entry.name]:
            del report.functions[entry.name]
    for name, item in {**configured.functions, **sent.functions}.items():
        outcome["marked" if "restricted" in item else "copied"].append(name)

    if not test:
        gone_back.note_that_consul_has_the_mine(node)
        if configured is not sent:
            delivery.deliver(node, delivery.Change("import", document=configured.document))
        delivery.deliver(node, delivery.Change("import", document={**sent.document, "in_salt_mine": in_salt}))
    return outcome


def _with_salts_values(node: Node, entries: list[Entry]) -> list[Entry]:
    """Less those that were deleted since the plan was made."""
    if not entries:
        return []
    question = Question([node.id], "list", [entry.name for entry in entries])
    found = stock.ask_master(node, question, "copying needs the Salt master")
    return [replace(e, value=found[e.name][node.id]) for e in entries if node.id in found[e.name]]
