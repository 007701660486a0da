"""The token that the master granted to this minion, on its way from pillar to the agent."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from salt.exceptions import SaltException

from consul_mine_salt import secret_files
from consul_mine_salt.errors import MineError, ProgramFailed
from consul_mine_salt.node import Node

log = logging.getLogger(__name__)

# The master's engine answers this event by updating the sender's policy.
DENIED_TAG = "consul_mine/denied"
FORMULAS_FILE = Path("/etc/consul-mine/token")

_DEFAULT_STATE_DIR = "/var/lib/consul-mine"
_SECONDS_FOR_A_RULE = 20
_FIRST_RETRY, _LAST_RETRY = 0.25, 2.0


def agents_file(node: Node) -> Path:
    """The agent reads this file unless its config or its environment gives it a token."""
    return Path(node.option("consul_mine:state_dir") or _DEFAULT_STATE_DIR, "token")


def take(node: Node) -> str | None:
    """Gives the agent the granted token. Returns its digest, or None without such a token or an agent."""
    token, file = _granted(node), agents_file(node)
    if token is None or not file.parent.is_dir():
        return None
    try:
        old = secret_files.read(file)
        if old != token:
            # The formula's copy may be an operator's own token, which is not ours to replace.
            if old is not None and secret_files.read(FORMULAS_FILE) == old:
                secret_files.write(FORMULAS_FILE, token, like=FORMULAS_FILE)
            secret_files.write(file, token, like=file.parent)
    except (OSError, UnicodeError) as error:
        raise MineError(f"cannot give the agent its token: {error}") from None
    return secret_files.digest(token)


def with_new_rules(node: Node, write: Callable[[], None]) -> None:
    """Makes a write. If the granted token is denied, it has the master add the rule, and writes again."""
    deadline, pause = time.monotonic() + _SECONDS_FOR_A_RULE, _FIRST_RETRY
    while True:
        try:
            return write()
        except ProgramFailed as failure:
            if failure.kind != "denied" or _granted(node) is None or time.monotonic() > deadline:
                raise
        if not os.path.exists(agents_file(node)):
            with suppress(MineError):
                take(node)
        try:
            node.functions["event.send"](DENIED_TAG)
        except SaltException as error:
            log.warning("Cannot ask the master for a rule: %s", error)
        time.sleep(pause)
        pause = min(2 * pause, _LAST_RETRY)


def _granted(node: Node) -> str | None:
    """A token that an operator put into pillar may be only a reader's."""
    settings = node.pillar.get("consul_mine") or {}
    is_granted = (settings.get("from_master") or {}).get("token_is_granted")
    return str(settings["token"]) if is_granted and settings.get("token") else None
