"""Turns what Salt's functions return into what JSON can hold."""

from __future__ import annotations

import datetime
import json
import math
from collections.abc import Mapping, Set
from typing import Any


def plain(value: object) -> Any:
    """Raises ValueError for a value that has no faithful JSON form."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, (str, bytes)):
        try:
            return (value.encode() if isinstance(value, str) else value).decode()
        except UnicodeError:
            raise ValueError("it holds bytes that are not UTF-8") from None
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, Mapping):
        return {_key(key): plain(item) for key, item in value.items()}
    if isinstance(value, Set):
        return sorted(map(plain, value), key=json.dumps)
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    what = value if isinstance(value, float) else f"a {type(value).__name__}"
    raise ValueError(f"it holds {what}, which JSON cannot")


def is_exact(value: object) -> bool:
    """Whether `plain` gives what Salt's mine would. That too turns a tuple or a set into a list."""
    if isinstance(value, Mapping):
        return all(isinstance(key, str) and is_exact(item) for key, item in value.items())
    if isinstance(value, (list, tuple, Set)):
        return all(map(is_exact, value))
    if isinstance(value, int):
        return -(2**63) <= value < 2**64
    return value is None or isinstance(value, (str, float))


def _key(key: object) -> str:
    text = plain(key)
    return text if isinstance(text, str) else json.dumps(text)
