"""The JSON files in which the master keeps what has to outlast a restart."""

from __future__ import annotations

import fcntl
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import salt.utils.atomicfile

from consul_mine_salt.errors import MineError

log = logging.getLogger(__name__)

T = TypeVar("T")


@contextmanager
def editing(file: Path, load: Callable[..., T], new: Callable[[], T] | None = None) -> Iterator[T]:
    """A dataclass, for one process or thread at a time. It is saved even if the work fails.

    `load` is given the file's fields as keywords. With no file, the value is `new()`, or else `load()`.
    """
    try:
        file.parent.mkdir(mode=0o700, exist_ok=True)
        with file.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            saved = _load(file, load)
            before = saved and _to_json(saved)
            value = saved or (new or load)()
            try:
                yield value
            finally:
                if (after := _to_json(value)) != before:
                    with salt.utils.atomicfile.atomic_open(str(file), "w") as replacement:
                        replacement.write(after)
    except OSError as error:
        raise MineError(f"cannot keep {file}: {error}") from None


def _to_json(value: Any) -> str:
    return json.dumps(asdict(value), default=sorted)


def _load(file: Path, load: Callable[..., T]) -> T | None:
    try:
        return load(**json.loads(file.read_text(encoding="utf-8")))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, AttributeError) as error:
        aside = file.replace(file.with_suffix(".corrupt"))
        log.error("%s is corrupt (%s). It is now %s, and the master starts it afresh", file, error, aside)
        return None
