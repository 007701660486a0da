"""The record of the distinct calls that this minion or master has made. It never holds a value."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import salt.utils.atomicfile
import salt.utils.files

from consul_mine_salt.node import Node

log = logging.getLogger(__name__)

FILE = "consul_mine_calls.json"
# About a thousand plain calls.
_MOST_BYTES = 128 * 1024
_DAY = 86400
_KEPT_FOR = 31 * _DAY


@dataclass(frozen=True)
class Call:
    """One function of a `mine.get`. `include_down` is the argument of that name."""

    tgt: str
    tgt_type: str
    fun: str
    include_down: bool | None = None

    @classmethod
    def of(cls, tgt: object, tgt_type: object, fun: str, include_down: bool | None = None) -> Call:
        kind = str(tgt_type or "glob").lower()
        if isinstance(tgt, Iterable) and not isinstance(tgt, str):
            words = [str(word) for word in tgt]
            tgt = " ".join(words) if kind == "compound" else ",".join(sorted(words))
        return cls(str(tgt), kind, fun, include_down)

    @property
    def key(self) -> str:
        return json.dumps(astuple(self))


class Record:
    """The file is {"calls": {key: {"seen", "certificates"}}, "overflowed"}, with times in seconds."""

    def __init__(self, node: Node) -> None:
        self._file = Path(node.opts["cachedir"], FILE)
        self._calls: dict[str, Any] = {}
        self._overflowed_at = 0
        self._load()

    @property
    def overflowed(self) -> bool:
        """Whether it lacks a call of the last month."""
        return time.time() - self._overflowed_at < _KEPT_FOR

    def calls(self) -> list[Call]:
        return [Call(*json.loads(key)) for key in self._calls]

    def is_for_certificates(self, call: Call) -> bool:
        """Whether its last answer that had a value held a certificate or a public key."""
        return bool(self._calls.get(call.key, {}).get("certificates"))

    def note(self, calls: Mapping[Call, bool | None]) -> None:
        """Takes each call with whether its answer held certificates, or None if that had no value.

        A call that is known is written once a day. A failure to write does not fail the call.
        """
        if not self._add(calls):
            return
        try:
            with salt.utils.files.flopen(f"{self._file}.lock", "a"):
                self._load()
                self._add(calls)
                with salt.utils.atomicfile.atomic_open(str(self._file), "w") as file:
                    json.dump({"calls": self._calls, "overflowed": self._overflowed_at}, file)
        except OSError as error:
            log.warning("consul_mine.check will not know of this mine.get: %s", error)

    def _add(self, calls: Mapping[Call, bool | None]) -> bool:
        """Gives whether anything changed."""
        now, changed = int(time.time()), False
        for call, certificates in calls.items():
            known = self._calls.get(call.key)
            if certificates is None:
                certificates = self.is_for_certificates(call)
            entry = {"seen": now, "certificates": certificates}
            if known is None and len(json.dumps({**self._calls, call.key: entry})) > _MOST_BYTES:
                changed |= now - self._overflowed_at > _DAY
                self._overflowed_at = now
            elif known is None or now - known["seen"] > _DAY or known.get("certificates") != certificates:
                self._calls[call.key], changed = entry, True
        return changed

    def _load(self) -> None:
        self._calls, self._overflowed_at = {}, 0
        now = int(time.time())
        try:
            saved = json.loads(self._file.read_bytes())
            self._overflowed_at = int(saved["overflowed"])
            self._calls = {
                key: call for key, call in saved["calls"].items() if now - call["seen"] < _KEPT_FOR
            }
        except FileNotFoundError:
            pass
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            # The calls that it held are lost, as if they had not fitted.
            self._overflowed_at = now
