"""The master's engine: loops of duties, each in a thread so that a slow one holds up no other."""

from __future__ import annotations

import json
import logging
import threading
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import salt.utils.event

from consul_mine_salt import programs
from consul_mine_salt.errors import MineError, ProgramFailed
from consul_mine_salt.events.hosts import HostEvents
from consul_mine_salt.master import acl, clearing, evictions, minions
from consul_mine_salt.master.keeper import Keeper
from consul_mine_salt.master.setup import ENGINE, EngineStatus
from consul_mine_salt.node import Node
from consul_mine_salt.publishing.token import DENIED_TAG
from consul_mine_salt.tokens import grants
from consul_mine_salt.tokens.upkeep import Upkeep

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_ROUNDS = 4


class _Loop:
    """A duty that fails does not hold up the others, and its error is logged once."""

    def __init__(
        self, duties: Mapping[str, Callable[[], None]], pause: float = _SECONDS_BETWEEN_ROUNDS
    ) -> None:
        self._duties, self._pause = duties, pause
        self._woken = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._repeat, daemon=True).start()

    def wake(self) -> None:
        self._woken.set()

    def _repeat(self) -> None:
        errors: dict[str, str] = {}
        while True:
            self._woken.clear()
            for name, duty in self._duties.items():
                try:
                    duty()
                    errors.pop(name, None)
                except Exception as error:
                    if errors.get(name) != str(error):
                        is_bug = not isinstance(error, MineError)
                        log.error("%s cannot %s for now: %s", ENGINE, name, error, exc_info=is_bug)
                    errors[name] = str(error)
            self._woken.wait(self._pause)


class Engine:
    def __init__(self, node: Node, keeper_flags: list[str], token_file: str | None, tokens: bool) -> None:
        self._node, self._token_file = node, token_file
        self._status = EngineStatus(node)
        # The token for evictions, clearing and the keeper, and whether it has been seen to work.
        self._env: Mapping[str, str] = {"CONSUL_HTTP_TOKEN_FILE": token_file} if token_file else {}
        self._may_evict = False
        self._host_events = HostEvents(node)
        self._keepers = [Keeper(flags, self._host_events.add) for flags in _keepers_flags(node, keeper_flags)]
        self._upkeep = Upkeep(node)
        self._deliveries, self._deletions = minions.Retries(), minions.Retries()
        self._acl_changes = minions.Retries()

        self._has_tokens = tokens and bool(node.option(grants.ACL_TOKEN))
        upkeep = self._upkeep
        keys = {"follow the accepted keys": self._follow_keys, "run the keeper": self._run_keepers}
        granting = {
            "revoke the tokens of deleted keys": upkeep.revoke_deleted,
            "grant tokens to accepted keys": upkeep.grant_accepted,
            "add the rules that minions ask for": upkeep.allow_denied,
            "keep the policies current": upkeep.update_lacking,
        }
        delivering = {"deliver the tokens": partial(upkeep.deliver, self._deliveries)}
        self._granting, self._delivering = _Loop(granting), _Loop(delivering)
        self._clearing = _Loop({"clear mine data": self._clear})
        self._loops = [
            _Loop(keys),
            _Loop({"fire the hosts' events": self._host_events.fire_next}, pause=0),
            _Loop({"tell the minions of mine_get": partial(acl.tell_minions, node, self._acl_changes)}),
            self._clearing,
            *([self._granting, self._delivering] if self._has_tokens else []),
        ]

    def run(self) -> None:
        opts = self._node.opts
        try:
            with salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=True) as bus:
                for loop in self._loops:
                    loop.start()
                while True:
                    event = bus.get_event(wait=_SECONDS_BETWEEN_ROUNDS, full=True, auto_reconnect=True)
                    if event and isinstance(event["data"], Mapping):
                        self._on_event(event["tag"], event["data"])
        finally:
            for keeper in self._keepers:
                keeper.stop()
            self._status.close()

    def _on_event(self, tag: str, data: Mapping[str, Any]) -> None:
        if tag == DENIED_TAG and self._has_tokens:
            self._upkeep.note_denial(str(data.get("id")))
            self._granting.wake()
        elif tag == "salt/key":
            self._granting.wake()
        elif fnmatchcase(tag, "salt/minion/*/start"):
            for retries in (self._deliveries, self._deletions, self._acl_changes):
                retries.reset(str(data.get("id")))
            self._delivering.wake()
        elif fnmatchcase(tag, "salt/run/*/ret"):
            try:
                if clearing.note(self._node, data):
                    self._clearing.wake()
            except (MineError, TypeError) as error:
                log.error("%s cannot follow %s: %s", ENGINE, data.get("fun"), error)

    def _follow_keys(self) -> None:
        try:
            try:
                self._check_token()
            finally:
                # Keys come and go while Consul is away too.
                evictions.follow_keys(self._node, self._env)
        except MineError as error:
            if isinstance(error, ProgramFailed) and error.kind == "denied":
                self._may_evict = False
            self._status.set(cannot_evict=str(error))
            raise
        self._status.set(cannot_evict=None)

    def _check_token(self) -> None:
        if not self._may_evict:
            if not self._token_file:
                self._env = grants.masters_own(self._node)
            evictions.check_rights(self._node, self._env)
            self._may_evict = True

    def _clear(self) -> None:
        clearing.carry_out(self._node, self._deletions, self._env)

    def _run_keepers(self) -> None:
        self._host_events.catch_up(self._env)
        for keeper in self._keepers:
            keeper.keep_running(programs.environment(self._node, self._env))


def _keepers_flags(node: Node, flags: list[str]) -> list[list[str]]:
    """Events cover all of the master's datacenters. Forgetting stays local: another master may spare more."""
    if node.opts.get("nodegroups") and flags:
        file = Path(node.opts["cachedir"], "consul_mine_nodegroups.json")
        file.write_text(json.dumps({"nodegroups": node.opts["nodegroups"]}, ensure_ascii=False), "utf-8")
        flags = [*flags, f"--nodegroups={file}"]
    datacenters = minions.datacenter_flags(node)
    if datacenters and flags:
        return [flags, ["--events", *datacenters]]
    return [["--events", *datacenters, *flags]]
