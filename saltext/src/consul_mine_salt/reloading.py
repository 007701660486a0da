"""Lets a running daemon take up a newer copy of this package.

After a sync, Salt loads the files in `_modules/` again, but Python keeps what they import. New
modules would then call into the old package until the daemon restarts.
"""

import sys
from pathlib import Path

_PACKAGE = "consul_mine_salt"


def forget_replaced_modules() -> None:
    """Call this before importing the rest of the package."""
    imported_at = getattr(sys.modules.get(_PACKAGE), "IMPORTED_AT", 0)
    if any(file.stat().st_mtime > imported_at for file in Path(__file__).parent.rglob("*.py")):
        for name in list(sys.modules):
            if name.partition(".")[0] == _PACKAGE:
                del sys.modules[name]
