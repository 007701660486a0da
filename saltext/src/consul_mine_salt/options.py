"""The options under `consul_mine:`, and checks of what people type as an option or an argument.

`name` says which option or argument it is, for the error.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping

from consul_mine_salt.errors import MineError

# Every key that `consul_mine:` may have. states/consul_mine/options.jinja repeats it.
KNOWN = (
    # Reaching the mine.
    *("mode", "prefix", "state_dir", "timeout", "token"),
    # Publishing.
    *("master_only", "public_grains", "remember"),
    # Reading.
    *("agentless", "allow_partial", "datacenter", "include_down", "live_only"),
    # The master.
    "acl_token",
    # Ignored. It is known so that a master whose config has it can be upgraded.
    "nodes",
    # What the external pillar tells a minion.
    "from_master",
    # The formula.
    *("absent", "agent", "consul_config_dir", "group", "master", "package", "present", "query", "user"),
    # Its examples.
    *("haproxy", "hosts", "peers", "rolling_restart"),
)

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


def check_keys(section: object) -> None:
    """`section` is what a config, the grains or pillar has under `consul_mine:`."""
    # Salt also looks inside a list of mappings.
    for part in section if isinstance(section, list) else [section]:
        for key in part if isinstance(part, Mapping) else ():
            if key not in KNOWN:
                (nearest,) = difflib.get_close_matches(str(key), KNOWN, n=1, cutoff=0)
                raise MineError(f"consul_mine:{key} is no option; the nearest is consul_mine:{nearest}")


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


def may_hold(source: object, key: str) -> bool:
    """Ask this first. Salt's look-ups parse YAML at each miss, which would be most of a `mine.get`."""
    for name in key.split(":"):
        if not isinstance(source, Mapping):
            # Salt also looks inside a list of mappings.
            return isinstance(source, list)
        if name not in source:
            return False
        source = source[name]
    return True
