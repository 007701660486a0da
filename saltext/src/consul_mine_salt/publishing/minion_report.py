"""The document that the agent's `import` reads."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from consul_mine_salt import options
from consul_mine_salt.node import Node
from consul_mine_salt.publishing import privacy
from consul_mine_salt.publishing.entry import Entry
from consul_mine_salt.publishing.values import is_exact, plain

log = logging.getLogger(__name__)

# The agent makes these calls itself whenever an interface changes.
_NATIVE = frozenset(
    f"network.{name}"
    for name in (
        *("ip_addrs", "ipaddrs", "ip_addrs6", "ipaddrs6"),
        *("interfaces", "interface_ip", "get_hostname", "get_fqdn"),
    )
)
# With this, the agent publishes each value whole or not at all. Without it, it filters them.
_VERSION = 2
_LARGEST_VALUE = 512 * 1024


class MinionReport:
    """`complete` says that the entries are all of the minion's `mine_functions`."""

    def __init__(self, node: Node, complete: bool = False, clear: bool = False) -> None:
        self._node, self._complete = node, complete
        self.privacy = privacy.Privacy.of(node)
        self.functions: dict[str, dict[str, Any]] = {}
        # They name the entries that no reader will get.
        self.failures: list[str] = []
        self.document: dict[str, Any] = {
            "version": _VERSION,
            "complete": complete,
            "clear": bool(clear),
            "functions": self.functions,
        }
        if not node.is_without_its_master and not node.has_broken_pillar:
            self.document.update(_settings(node))

    def can_hand_over(self, entry: Entry) -> bool:
        """Whether the agent is to make this call itself."""
        # With mine_enabled off, Salt runs the functions when it is told to, and never by itself.
        return self._complete and entry.function in _NATIVE and self._node.opts.get("mine_enabled", True)

    def add(self, entry: Entry, hand_over: bool = True) -> None:
        """Takes an entry that has been run, or that can be handed over."""
        if entry.as_given and self._needs_master_for_its_types(entry):
            entry = replace(entry, as_given=False)
        if entry.as_given:
            del self.document["version"]
        reason = self.privacy.why_kept(entry)
        if reason is None:
            try:
                self.functions[entry.name] = self._item(entry, hand_over and self.can_hand_over(entry))
                return
            except ValueError as error:
                reason, step = str(error), ""
        elif self.privacy.rule_against(entry):
            step = ""
        else:
            step = f"; to publish it all the same, add '!{entry.name}' to consul_mine:master_only"
        self.mark(entry)
        if self._node.is_masterless:
            self.failures.append(
                f"{entry.name} must stay with the Salt master, since {reason}, "
                f"and this minion has no master{step}"
            )

    def mark(self, entry: Entry) -> None:
        """Has readers ask the master for it. Its arguments stay here, since they may be secret too."""
        self.functions[entry.name] = {"function": entry.function, "restricted": True}

    def _item(self, entry: Entry, hand_over: bool) -> dict[str, Any]:
        """Raises ValueError for what Consul cannot hold."""
        item = {"function": entry.function, "args": plain(entry.args), "kwargs": plain(entry.kwargs)}
        if hand_over:
            return item
        if entry.error:
            is_secret = self.privacy.secret_in(entry.error)
            return {**item, "error": "it failed; the minion's log has why" if is_secret else entry.error}
        item["value"] = plain(entry.value)
        if (
            len(json.dumps(item["value"], ensure_ascii=False, separators=(",", ":")).encode())
            > _LARGEST_VALUE
        ):
            raise ValueError(f"it is larger than Consul's limit of {_LARGEST_VALUE // 1024} KiB")
        if privacy.is_excepted(entry.name, self.privacy.master_only):
            item["public"] = True
        if self._needs_master_for_its_types(entry):
            item["inexact"] = True
        return item

    def _needs_master_for_its_types(self, entry: Entry) -> bool:
        """Consul gets the JSON form, and `mine.get` takes integer keys and bytes from the master."""
        return not is_exact(entry.value) and not self._node.is_masterless


def _settings(node: Node) -> dict[str, Any]:
    settings: dict[str, Any] = {"has_master": not node.is_masterless}
    # With --skip-grains there are none, and the agent should keep those that it has.
    if node.grains:
        settings["grains"] = _plain_grains(node.grains)
    if (remember := node.option("consul_mine:remember")) is not None:
        settings["remember"] = options.boolean("consul_mine:remember", remember)
    for key in ("master_only", "public_grains"):
        settings[key] = node.names(f"consul_mine:{key}")
    return settings


def _plain_grains(grains: Mapping[str, Any]) -> dict[str, Any]:
    converted = {}
    for name, value in grains.items():
        try:
            converted.update(plain({name: value}))
        except ValueError as error:
            log.warning("The grain %s cannot go to Consul: %s", name, error)
    return converted
