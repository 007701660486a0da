"""Small files, such as that of a token, which only their owner may read."""

from __future__ import annotations

import hashlib
import os
import tempfile
from pathlib import Path


def digest(text: str) -> str:
    """Tells tokens apart where the tokens themselves must not go, such as in the job cache."""
    return hashlib.sha256(text.encode()).hexdigest()


def read(file: Path) -> str | None:
    try:
        return file.read_text(encoding="utf-8").strip()
    except FileNotFoundError:
        return None


def write(file: Path, text: str, like: Path | None = None) -> None:
    """A reader never sees half of it. It gets the owner of `like`, and its mode too if that is a file."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=file.parent, delete=False) as new:
        new.write(text)
        if like is not None:
            facts = like.stat()
            if os.geteuid() == 0:
                os.fchown(new.fileno(), facts.st_uid, facts.st_gid)
            if like.is_file():
                os.fchmod(new.fileno(), facts.st_mode & 0o777)
    Path(new.name).replace(file)
