"""Fires `consul_mine/host/ID/STATE` at each change of a host's state."""

from __future__ import annotations

import json
import queue
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import salt.utils.event

from consul_mine_salt.master import files, presence
from consul_mine_salt.master.presence import WITH_AN_AGENT
from consul_mine_salt.node import Node

# A line of `consul-mine keeper --events`.
Change = dict[str, Any]

_FORGOTTEN = "forgotten"
_AWAY = ("down", "stopped")
# The master's bus keeps nothing for a reactor that is not listening yet.
_SECONDS_FOR_THE_REACTOR = 15


@dataclass
class Announced:
    """The last state that was fired for each host. None before the engine's first look at the mine."""

    states: dict[str, str] | None = None

    def missed(self, hosts: Mapping[str, Mapping[str, Any]]) -> list[Change]:
        """The changes that lead to this presence. A first look takes the hosts as it finds them."""
        if self.states is None:
            self.states = {host: facts["state"] for host, facts in hosts.items()}
        now = {**{host: {"state": _FORGOTTEN} for host in self.states}, **hosts}
        unknown = {"previous": None, "lasted": None, "datacenter": None}
        return [
            {"id": host, **unknown, **{key: facts.get(key) for key in ("state", "since", "reason")}}
            for host, facts in sorted(now.items())
            if self.states.get(host) != facts["state"]
        ]

    def fire(self, changes: Iterable[Change], send: Callable[[Change, str], object]) -> None:
        """Leaves out a change that has been fired, as the first ones of a restarted keeper may have."""
        states = self.states = self.states or {}
        for change in _with_previous_states(changes):
            host, state = change["id"], change["state"]
            # A host that has moved to another datacenter leaves copies behind, which go later.
            has_agent = states.get(host) in WITH_AN_AGENT
            is_old_copy = state == _FORGOTTEN and change["previous"] in _AWAY and has_agent
            if is_old_copy or states.get(host, _FORGOTTEN) == state:
                continue
            send({**change, "previous": states.get(host)}, tag(host, state))
            if state == _FORGOTTEN:
                del states[host]
            else:
                states[host] = state


def _with_previous_states(changes: Iterable[Change]) -> Iterator[Change]:
    """A keeper is silent on the live hosts that it finds at its start, so their states may be unfired."""
    for change in changes:
        if change.get("previous") in WITH_AN_AGENT:
            yield {**change, "state": change["previous"], "since": None, "lasted": None, "reason": None}
        yield change


class HostEvents:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._file = Path(node.opts["cachedir"], "consul_mine_hosts.json")
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._reactor_listens_at = time.monotonic() + _SECONDS_FOR_THE_REACTOR
        self._has_caught_up = False

    def add(self, line: str) -> None:
        self._lines.put(line)

    def catch_up(self, env: Mapping[str, str]) -> None:
        """Call this before the keeper starts. It queues what changed while the engine was away."""
        if self._has_caught_up:
            return
        hosts = presence.report(self._node, env=env)
        with files.editing(self._file, Announced) as announced:
            missed = announced.missed(hosts)
        if not missed:
            self._reactor_listens_at = 0
        for change in missed:
            self.add(json.dumps(change))
        self._has_caught_up = True

    def fire_next(self) -> None:
        """Waits for a change, and fires it with all that wait behind it."""
        lines = [self._lines.get()]
        time.sleep(max(0.0, self._reactor_listens_at - time.monotonic()))
        while not self._lines.empty():
            lines.append(self._lines.get())
        opts = self._node.opts
        with salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=False) as bus:  # noqa: SIM117
            with files.editing(self._file, Announced) as announced:
                announced.fire(map(json.loads, lines), bus.fire_event)


def tag(host: str, state: str) -> str:
    """An id is its host's own text, and must not pass for another host's tag."""
    return "consul_mine/host/{}/{}".format(
        re.sub(r"[/\x00-\x1f]", lambda c: f"%{ord(c[0]):02X}", host), state
    )
