"""Gives no grain. It lets the agent notice that the minion has loaded its grains anew.

A grain from a module can change while no file does, so the agent would not know to ask Salt again.
"""

from __future__ import annotations

import atexit
from contextlib import suppress
from pathlib import Path
from typing import Any

__opts__: dict[str, Any]


def tell_agent() -> dict[str, Any]:
    """Touch the file that the agent watches."""
    program, file = __opts__.get("__cli"), Path(__opts__["cachedir"], "consul_mine.grains_loaded")
    if program == "salt-minion":
        _touch(file)
    elif program == "salt-call" and str(__opts__.get("fun")).startswith("saltutil."):
        # salt-call loads its grains first, and syncs their modules after that.
        atexit.register(_touch, file)
    return {}


def _touch(file: Path) -> None:
    with suppress(OSError):
        file.touch()
