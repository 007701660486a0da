"""How the extension fails."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

from salt.exceptions import CommandExecutionError


class MineError(CommandExecutionError):
    """Raised rather than returned: only an exception stops a render and fails `salt-run`."""


class ProgramFailed(MineError):
    """A program exited nonzero. `kind` is its own word for why, and `output` what it printed even so."""

    def __init__(self, message: str, kind: str = "unknown", output: str = "") -> None:
        super().__init__(message)
        self.kind, self.output = kind, output


class NeedsMaster(ProgramFailed):
    """The target uses what Consul does not have: pillar, a range, or a grain that a host withholds."""


@contextmanager
def retcode_on_failure(context: MutableMapping[str, Any]) -> Iterator[None]:
    """Set the job's retcode too, since some releases of Salt exit 0 after an exception."""
    try:
        yield
    except Exception:
        context["retcode"] = 1
        raise
