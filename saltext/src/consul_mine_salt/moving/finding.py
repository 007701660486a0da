"""One thing that `check` has to say, and how it is kept short. No I/O."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

_SHOWN_ITEMS = 6
_SHOWN_CHARACTERS = 100


@dataclass(frozen=True)
class Finding:
    """`text` may hold {hosts} and {names}. One that `blocks` makes the switch unsafe."""

    blocks: bool
    text: str
    fix: str
    hosts: Collection[str] = ()
    names: Collection[str] = ()

    def describe(self, full: bool) -> str:
        text = self.text.format(hosts=listing(self.hosts, full), names=listing(self.names, full))
        return f"{text}\n{self.fix}"


def problem(text: str, fix: str, hosts: Iterable[str] = (), names: Iterable[str] = ()) -> Finding:
    return Finding(True, text, fix, set(hosts), set(names))


def note(text: str, fix: str, hosts: Iterable[str] = (), names: Iterable[str] = ()) -> Finding:
    return Finding(False, text, fix, set(hosts), set(names))


def listing(items: Collection[str], full: bool = False) -> str:
    """`a, b, c and 7 more`"""
    words = [printable(item) for item in sorted(items)]
    count = len(words) if full else min(len(words), _SHOWN_ITEMS)
    while not full and count > 1 and len(", ".join(words[:count])) > _SHOWN_CHARACTERS:
        count -= 1
    shown = ", ".join(words[:count])
    return shown if count == len(words) else f"{shown} and {len(words) - count} more"


def printable(text: str) -> str:
    """A minion chooses its names and messages, so they get no control over the terminal."""
    line = text if text.isprintable() else repr(text)
    return line if len(line) <= 255 else f"{line[:255]}..."
