"""Gives each change of this minion's mine to the agent, in order.

Salt's mine takes a change while the agent is away. The agent would then go on serving the older
value, so the change waits in the minion's cache, and goes before the next one.
"""

from __future__ import annotations

import hashlib
import json
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import salt.utils.atomicfile
import salt.utils.files

from consul_mine_salt import programs
from consul_mine_salt.errors import MineError, ProgramFailed
from consul_mine_salt.node import Node
from consul_mine_salt.publishing import token

log = logging.getLogger(__name__)

# Enough for an agent to take a change. It goes on trying to publish that by itself.
BRIEF_WAIT = 2.0


@dataclass(frozen=True)
class Change:
    """One run of the agent's `import`, `delete` or `flush`."""

    subcommand: str
    name: str | None = None
    document: Mapping[str, Any] | None = None

    @property
    def clears(self) -> bool:
        return self.subcommand == "flush" or bool(self.document and self.document["clear"])

    @property
    def subject(self) -> str:
        """A later change with the same subject makes this one needless."""
        if self.clears:
            return "all"
        if self.document and self.document["complete"]:
            return "complete"
        names = sorted(self.document["functions"]) if self.document else [self.name]
        return hashlib.sha256(json.dumps(names).encode()).hexdigest()

    def tell(self, node: Node, timeout: float | None) -> None:
        arguments = () if self.name is None else ("--", self.name)
        programs.tell_agent(node, self.subcommand, *arguments, document=self.document, timeout=timeout)


def deliver(node: Node, change: Change, timeout: float | None = None) -> None:
    """Returns once Consul has the change."""
    is_in_turn = _deliver_waiting(node)
    if not is_in_turn:
        # Even if it gets through now, since an older one may yet overwrite it.
        _keep(node, change)
    try:
        token.with_new_rules(node, lambda: change.tell(node, timeout))
    except MineError as error:
        if is_in_turn and _may_have_missed_it(error):
            _keep(node, change)
        raise


def _may_have_missed_it(error: MineError) -> bool:
    return not isinstance(error, ProgramFailed) or error.kind in ("unavailable", "unknown")


def _deliver_waiting(node: Node) -> bool:
    """False if some changes are still waiting."""
    if not any(_folder(node).glob("*.json")):
        return True
    with _locked(node) as files:
        for file in files:
            try:
                Change(**json.loads(file.read_text(encoding="utf-8"))).tell(node, BRIEF_WAIT)
            except (MineError, ValueError, TypeError) as error:
                if isinstance(error, MineError) and _may_have_missed_it(error):
                    return False
                log.warning("A change of the mine that waited for the agent has failed: %s", error)
            file.unlink()
    return True


def _keep(node: Node, change: Change) -> None:
    stored = asdict(change)
    if change.document:
        # Some are secret, and the next report has them all.
        stored["document"].pop("grains", None)
    with _locked(node) as files:
        number = max([time.time_ns(), *(int(file.name.partition("-")[0]) + 1 for file in files)])
        path = _folder(node) / f"{number:020}-{change.subject}.json"
        with salt.utils.atomicfile.atomic_open(str(path), "w") as new:
            json.dump(stored, new)
        for file in files:
            if change.clears or file.stem.endswith(change.subject):
                file.unlink()


@contextmanager
def _locked(node: Node) -> Iterator[list[Path]]:
    """The waiting changes, the oldest first."""
    folder = _folder(node)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with salt.utils.files.flopen(str(folder / "lock"), "a"):
            yield sorted(folder.glob("*.json"))
    except OSError as error:
        raise MineError(f"cannot keep changes of the mine for the agent: {error}") from None


def _folder(node: Node) -> Path:
    return Path(node.opts["cachedir"], "consul_mine_waiting")
