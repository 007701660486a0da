"""How the extension fails."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

from salt.exceptions import CommandExecutionError


class MineError(CommandExecutionError):
    """Raised rather than returned: only an exception stops a render and fails `salt-run`."""


class NeedsMaster(MineError):
    """The target uses pillar or range data, which Consul does not have."""


@contextmanager
def retcode_on_failure(context: MutableMapping[str, Any]) -> Iterator[None]:
    """Set the job's retcode too, since some releases of Salt exit 0 after an exception."""
    try:
        yield
    except Exception:
        context["retcode"] = 1
        raise
