"""Writes to Consul, through the agent, and to Salt's own mine, so that going back is safe."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from consul_mine_salt import programs, stock
from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Node
from consul_mine_salt.publishing import definitions, token
from consul_mine_salt.publishing.entry import Entry
from consul_mine_salt.publishing.minion_report import MinionReport

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Writer:
    """With `best_effort`, as in mirror mode, it returns what Salt would, and only logs failures."""

    node: Node
    best_effort: bool = False

    def update(self, clear: bool, mine_functions: object) -> Any:
        complete = not mine_functions
        try:
            wanted = definitions.configured(self.node) if complete else definitions.by_name(mine_functions)
        except MineError as error:
            return self._report([str(error)])
        entries = [Entry.from_definition(*item).run(self.node) for item in wanted.items()]
        return self._write(
            lambda: self._import(entries, complete, clear),
            lambda mine: self._store(mine, entries, clear) if entries or not self.best_effort else None,
            _failures(entries),
        )

    def send(self, entry: Entry) -> Any:
        """Takes an entry that has been run."""
        if entry.error:
            self._report(_failures([entry]))
            return False
        return self._write(lambda: self._import([entry]), lambda mine: self._store(mine, [entry]))

    def delete(self, name: str) -> Any:
        return self._write(
            lambda: programs.tell_agent(self.node, "delete", "--", str(name)), lambda mine: mine.delete(name)
        )

    def flush(self) -> Any:
        return self._write(lambda: programs.tell_agent(self.node, "flush"), lambda mine: mine.flush())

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

    def _import(self, entries: Sequence[Entry], complete: bool = False, clear: bool = False) -> None:
        if self.node.is_master:
            raise MineError("only a minion can write to the mine, and this call runs on the master")
        if complete and "_errors" in self.node.pillar:
            raise MineError(
                "pillar failed to render, so mine_functions is not known; Consul was left as it was"
            )
        report = MinionReport.of(self.node, entries, complete, clear)
        tell = partial(programs.tell_agent, self.node, "import", document=report.document)
        failures = _attempt(lambda: token.with_new_rules(self.node, tell))
        if failures or report.failures:
            raise MineError("\n".join([*failures, *report.failures]))


def _attempt(write: Callable[[], object]) -> list[str]:
    try:
        write()
    except MineError as error:
        return [str(error)]
    return []


def _failures(entries: Sequence[Entry]) -> list[str]:
    return [f"the mine function {entry.name} failed: {entry.error}" for entry in entries if entry.error]
