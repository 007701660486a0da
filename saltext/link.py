#!/usr/bin/env python3
"""Links each file of the extension into states/, from where Salt's file server syncs it.

Run it after adding, moving or removing a module. The links are per file because gitfs does not
follow a link to a folder.
"""

from __future__ import annotations

import os
from pathlib import Path

SOURCE = Path(__file__).resolve().parent / "src"
STATES = SOURCE.parent.parent / "states"


def wanted() -> dict[Path, str]:
    """Each link, and what it points to."""
    loaded = SOURCE.glob("saltext/consul_mine/*/*.py")
    files = {STATES / f"_{file.parent.name}" / file.name: file for file in loaded}
    helpers = SOURCE.glob("consul_mine_salt/**/*.py")
    files.update({STATES / "_utils" / file.relative_to(SOURCE): file for file in helpers})
    return {link: os.path.relpath(file, link.parent) for link, file in files.items()}


def present() -> dict[Path, str]:
    return {link: os.readlink(link) for link in STATES.glob("_*/**/*") if link.is_symlink()}


if __name__ == "__main__":
    for link in present():
        link.unlink()
    for link, target in wanted().items():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
