"""What this minion has in Consul, for the states that must say whether they changed it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Node
from consul_mine_salt.publishing.entry import Entry
from consul_mine_salt.publishing.values import plain
from consul_mine_salt.publishing.write import Writer
from consul_mine_salt.reading import query
from consul_mine_salt.reading.question import Question, Scope

_RESTRICTED = {"restricted": True}


def ensure(node: Node, entry: Entry, test: bool) -> str | None:
    """Publishes an entry that has been run. Gives "published" or "updated", or None for no change."""
    # Consul's copy cannot be compared with a value that the agent filters or the master keeps,
    # so the minion keeps a digest of what it last sent and what that became.
    receipt_key = f"consul_mine.present:{entry.name}"
    before = in_consul(node, entry.name)
    same = node.functions["data.get"](receipt_key) == _digest(entry.for_master(), before)
    if not entry.allow_tgt:
        same = same or _digest(before) == _digest({"value": entry.value})
    if not test:
        # Sent even when Consul has it, since the master may not.
        Writer(node).send(entry)
        after = in_consul(node, entry.name)
        if after is None:
            raise MineError(
                f"the agent took {entry.name}, but Consul has none for {node.id}: "
                "see whether `consul-mine-agent status` shows this id and prefix"
            )
        node.functions["data.update"](receipt_key, _digest(entry.for_master(), after))
        if after != _RESTRICTED:
            same = _digest(before) == _digest(after)
    if same:
        return None
    return "published" if before is None else "updated"


def in_consul(node: Node, name: str) -> Mapping[str, Any] | None:
    """Also while the host is drained or unready, as it is during a deployment."""
    if "," in name or name != name.strip():
        raise MineError(f"the name {name!r} has a comma, or a space at one end")
    question = Question([node.id], "list", [name], scope=Scope(include_down=True))
    report = query.report(node, question)
    if node.id in report.values[name]:
        return {"value": report.values[name][node.id]}
    return _RESTRICTED if report.restricted[name] else None


def _digest(*parts: object) -> str:
    try:
        text = json.dumps(plain(parts))
    except ValueError:
        text = repr(parts)
    return hashlib.sha256(text.encode()).hexdigest()
