"""The granted tokens, kept beside the master's keys, so that pillar renders while Consul is down."""

from __future__ import annotations

from collections.abc import Mapping, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from consul_mine_salt import secret_files
from consul_mine_salt.master import files


@dataclass
class Granted:
    """What the master knows of each minion's token. It holds no secret."""

    # Consul's name for the stored token.
    accessors: dict[str, str] = field(default_factory=dict)
    # The accessor of the token that the minion's agent has.
    delivered: dict[str, str] = field(default_factory=dict)
    # Revoked while their keys stayed accepted. Only `grant` gives these another token.
    revoked: list[str] = field(default_factory=list)

    def compare(
        self, listed: Mapping[str, Mapping[str, Any]], accepted: Set[str]
    ) -> tuple[set[str], set[str]]:
        """Takes in `grant --list`. Returns the minions whose tokens are gone, and those to grant."""
        current = {minion: entry for minion, entry in listed.items() if entry["accessor"]}
        gone = self.accessors.keys() - current.keys()
        # If they all went at once, Consul has lost them. Otherwise someone revoked them, on another master.
        self.remove(gone, revoked=bool(current) or len(gone) == 1)
        new = accepted - current.keys() - set(self.revoked)
        stale = {
            minion
            for minion in accepted & current.keys()
            if current[minion]["outdated"] or current[minion]["accessor"] != self.accessors.get(minion)
        }
        return gone, {*new, *stale}

    def add(self, accessors: Mapping[str, str]) -> None:
        self.accessors.update(accessors)
        self.revoked = [minion for minion in self.revoked if minion not in accessors]

    def remove(self, ids: Set[str], revoked: bool) -> None:
        for minion in ids:
            self.accessors.pop(minion, None)
            self.delivered.pop(minion, None)
        self.revoked = sorted({*self.revoked, *ids} if revoked else set(self.revoked) - ids)


class TokenStore:
    def __init__(self, opts: Mapping[str, Any]) -> None:
        self.folder = Path(opts.get("cluster_pki_dir") or opts["pki_dir"], "consul_mine_tokens")
        self.masters_own = self.folder / "master"

    def read(self, minion: str) -> str | None:
        return secret_files.read(self._file(minion))

    def write(self, minion: str, token: str) -> None:
        """Consul has it too, so `grant` mends what a crash loses."""
        self._write(self._file(minion), token)

    def write_masters_own(self, token: str) -> None:
        self._write(self.masters_own, token)

    def delete(self, minion: str) -> None:
        self._file(minion).unlink(missing_ok=True)

    def granted(self) -> AbstractContextManager[Granted]:
        return files.editing(self.folder / "granted.json", Granted)

    def _write(self, file: Path, token: str) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        secret_files.write(file, token)

    def _file(self, minion: str) -> Path:
        # An id may hold what a file's name may not.
        return self.folder / secret_files.digest(minion)
