"""The granted tokens, kept beside the master's keys, so that pillar renders while Consul is down."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class TokenStore:
    def __init__(self, opts: Mapping[str, Any]) -> None:
        self.folder = Path(opts.get("cluster_pki_dir") or opts["pki_dir"], "consul_mine_tokens")

    def read(self, minion: str) -> str | None:
        try:
            return self._file(minion).read_text(encoding="ascii")
        except FileNotFoundError:
            return None

    def write(self, minion: str, token: str) -> None:
        """A render never sees half of it. Consul has it too, so `grant` mends what a crash loses."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", encoding="ascii", dir=self.folder, delete=False) as new:
            new.write(token)
        Path(new.name).replace(self._file(minion))

    def delete(self, minion: str) -> None:
        self._file(minion).unlink(missing_ok=True)

    def _file(self, minion: str) -> Path:
        # An id may hold what a file's name may not.
        return self.folder / digest(minion)
