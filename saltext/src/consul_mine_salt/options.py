"""Checks of what people type as an option or an argument. `name` says which, for the error."""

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


def boolean(name: str, value: object) -> bool:
    """False if it is not set. Jinja and sdb give a boolean as text."""
    text = str(value).lower()
    if text not in ("true", "false", "none"):
        raise MineError(f"{name} is {value!r}; give true or false")
    return text == "true"


def names(name: str, value: object) -> list[str]:
    """A list of names, or `a, b`. Empty if it is not set."""
    if value is None:
        return []
    items = value if isinstance(value, (list, tuple)) else [value]
    # YAML and Salt's command line turn the name 101 into a number.
    if any(type(item) is not int and not isinstance(item, str) for item in items):
        raise MineError(f"{name} is {value!r}; give a name, or a list of names")
    words = [word.strip() for item in items for word in str(item).split(",")]
    return list(dict.fromkeys(word for word in words if word))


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
