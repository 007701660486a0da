"""Writes to Consul, through the agent, and to Salt's own mine, so that going back is safe."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from consul_mine_salt import stock
from consul_mine_salt.errors import MineError, ProgramFailed
from consul_mine_salt.node import Mode, Node
from consul_mine_salt.publishing import definitions, delivery, from_master, gone_back, service
from consul_mine_salt.publishing.delivery import Change
from consul_mine_salt.publishing.entry import Entry
from consul_mine_salt.publishing.minion_report import MinionReport

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Writer:
    """With `best_effort`, as in mirror mode, it returns what Salt would, and only logs failures."""

    node: Node
    best_effort: bool = False

    def update(self, clear: bool, mine_functions: object, strict: bool = False) -> Any:
        """A function that fails is logged, as Salt does. With `strict` it fails the call too."""
        try:
            wanted = definitions.wanted(self.node, mine_functions)
        except MineError as error:
            return self._report([str(error)])
        entries = [Entry.from_definition(*item).run(self.node) for item in wanted.items()]
        for failure in _failures(entries):
            log.error("%s", failure)
        return self._write(
            lambda: self._send(entries, clear) if mine_functions else self._replace(entries, clear),
            lambda mine: self._store(mine, entries, clear) if entries or not self.best_effort else None,
            _failures(entries) if strict else (),
        )

    def send(self, entry: Entry) -> Any:
        """Takes an entry that has been run."""
        if entry.error:
            self._report(_failures([entry]))
            return False
        return self._write(lambda: self._send([entry]), lambda mine: self._store(mine, [entry]))

    def delete(self, name: str) -> Any:
        return self._write(lambda: self._deliver(Change("delete", str(name))), lambda mine: mine.delete(name))

    def flush(self) -> Any:
        return self._write(lambda: self._deliver(Change("flush")), lambda mine: mine.flush())

    def _write(
        self, to_consul: Callable[[], None], to_salt: Callable[[Any], Any], failures: Sequence[str] = ()
    ) -> Any:
        """Either store is written though the other fails."""
        if self.best_effort:
            result = to_salt(stock.module(self.node))
            self._report([*failures, *_attempt(to_consul)])
            return result
        consul_failures = _attempt(to_consul)
        salt_failures = _attempt(lambda: to_salt(stock.confirming_module(self.node)))
        self._report([*failures, *consul_failures, *salt_failures])
        return True

    def _report(self, failures: Sequence[str]) -> None:
        if self.best_effort:
            for failure in failures:
                log.error("Mirroring the mine to Consul: %s", failure)
        elif failures:
            raise MineError("\n".join(failures))

    def _store(self, mine: Any, entries: Sequence[Entry], clear: bool = False) -> Any:
        if clear and not self.best_effort:
            # The master fails on a write that has `clear` set.
            mine.flush()
            clear = False
        return mine._mine_store(
            {entry.name: entry.for_master() for entry in entries if not entry.error}, clear
        )

    def _send(self, entries: Sequence[Entry], clear: bool = False) -> None:
        self._refuse_on_master()
        report = MinionReport(self.node, clear=clear)
        for entry in entries:
            if not entry.error:
                report.add(entry)
        self._import(report)

    def _replace(self, entries: Sequence[Entry], clear: bool) -> None:
        """Takes all of the minion's `mine_functions`."""
        self._refuse_on_master()
        unknown = "so mine_functions is not known; Consul was left as it was"
        if self.node.has_broken_pillar:
            # The cause may have passed, as an outage of Consul does, and Salt would never look again.
            self.node.refresh_pillar()
            raise MineError(f"pillar failed to render, {unknown}")
        if self.node.is_without_its_master:
            raise MineError(f"salt-call --local lacks the master's pillar, {unknown}")
        status = _agents_status(self.node)
        held = status.get("functions", {})
        report = MinionReport(self.node, complete=True, clear=clear)
        for entry in entries:
            if entry.error and held.get(entry.name) == "restricted" and not clear:
                # The master still has its last value.
                report.mark(entry)
            else:
                report.add(entry)
        # An agent that was there before the minion first reached its master takes itself for settled.
        is_unsettled = status.get("settled") is False or not gone_back.has_consul_had_the_mine(self.node)
        # In stock mode, Salt's mine gets names that the agent does not hear of.
        if is_unsettled and self.node.mode is not Mode.STOCK:
            names = [] if clear else from_master.current_names(self.node)
            if names is not None:
                report.document["in_salt_mine"] = names
        self._import(report)
        if not clear:
            self._take_back([name for name in held if held[name] == "ok" and name not in report.functions])

    def _take_back(self, published: Sequence[str]) -> None:
        """Leaves a marker of each value that was sent before the rule that now keeps it with the master."""
        from_salt = self.node.option("consul_mine:from_master:names") or ()
        report = MinionReport(self.node)
        for name in published:
            if name in from_salt and report.privacy.rule_against(Entry(name, name)):
                report.mark(Entry(name, name))
        if report.functions:
            self._import(report)

    def _import(self, report: MinionReport) -> None:
        failures = _attempt(lambda: self._deliver(Change("import", document=report.document)))
        if failures or report.failures:
            raise MineError("\n".join([*failures, *report.failures]))

    def _deliver(self, change: Change) -> None:
        self._refuse_on_master()
        if self.node.mode is not Mode.STOCK:
            gone_back.note_that_consul_has_the_mine(self.node)
        delivery.deliver(self.node, change)

    def _refuse_on_master(self) -> None:
        if self.node.is_master:
            raise MineError("only a minion can write to the mine, and this call runs on the master")


def _agents_status(node: Node) -> Mapping[str, Any]:
    """Empty if the agent is away. A report waits for it all the same."""
    try:
        return service.status(node, quiet=True).facts
    except ProgramFailed:
        return {}


def _attempt(write: Callable[[], object]) -> list[str]:
    try:
        write()
    except MineError as error:
        return [str(error)]
    return []


def _failures(entries: Sequence[Entry]) -> list[str]:
    return [f"the mine function {entry.name} failed: {entry.error}" for entry in entries if entry.error]


def follow_acl(node: Node, patterns: list[str] | None) -> bool:
    """Runs on a minion, given the master's `open_to_all`. False if it must be called again, in a new job."""
    # It gets its pillar anew in any case, when it is given another mode.
    if node.mode is Mode.STOCK:
        return True
    if node.has_broken_pillar or node.option("consul_mine:from_master:open_to_all") != patterns:
        node.refresh_pillar()
        return False
    # A minion whose mine is off must not begin to publish.
    if node.opts.get("mine_enabled", True) or gone_back.has_consul_had_the_mine(node):
        node.functions["mine.update"]()
    return True
