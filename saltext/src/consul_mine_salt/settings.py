"""Checks of what people type as an option or an argument. `name` says which, for the error."""

from __future__ import annotations

from consul_mine_salt.errors import MineError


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
