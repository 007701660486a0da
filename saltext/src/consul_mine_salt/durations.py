"""Lengths of time, as the programs' flags take them."""

from __future__ import annotations

import re

from consul_mine_salt.errors import MineError

_UNITS = {
    0.001: ("ms", "msec", "millis"),
    1: ("s", "sec", "secs", "second", "seconds"),
    60: ("m", "min", "mins", "minute", "minutes"),
    3600: ("h", "hr", "hrs", "hour", "hours"),
    86400: ("d", "day", "days"),
    604800: ("w", "week", "weeks"),
}
_SECONDS = {name: length for length, names in _UNITS.items() for name in names}
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_PART = re.compile(rf"({_NUMBER}) *([a-z]+) *")
_YEAR = 366 * 86400


def seconds(name: str, value: object) -> float:
    """Reads `90`, `500ms` or `1m30s`. `name` is the argument's or option's, for the error."""
    text = str(value).strip()
    if re.fullmatch(_NUMBER, text):
        text += "s"
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit not in _SECONDS for _, unit in parts):
        raise MineError(f"{name} is {value!r}; give seconds, or a duration such as 90s or 1m30s")
    total = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if total > _YEAR:
        raise MineError(f"{name} is {value!r}, which is longer than a year")
    return total
