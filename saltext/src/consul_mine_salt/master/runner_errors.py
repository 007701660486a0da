"""How a runner's failure reaches its caller.

Salt catches a runner's exception and returns its traceback as text. A template that called it through
`saltutil.runner` then loops over the letters, and the run exits 0. Salt formats one class of exception
with `str()`, outside any `try`. So that class gives a message with no traceback, and a subclass can
hand the real exception on from there.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

import salt.exceptions

from consul_mine_salt.errors import MineError, retcode_on_failure

_STOP_A_TEMPLATE = ("mine.get", "consul_mine.get", "consul_mine.require")


class _Plain(salt.exceptions.NotImplemented):  # type: ignore[misc]
    pass


class _Uncatchable(_Plain):
    def __str__(self) -> str:
        raise MineError(self.args[0]) from None


@contextmanager
def one_message(context: MutableMapping[str, Any]) -> Iterator[None]:
    """A failure prints its message alone, and exits nonzero."""
    try:
        with retcode_on_failure(context):
            yield
    except MineError as error:
        raise (_Uncatchable if _caller_would_get_text() else _Plain)(str(error)) from error


def _caller_would_get_text() -> bool:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "runner" and frame.f_globals["__name__"].endswith(".saltutil"):
            # With full_return, as from the state salt.runner, the caller is told of the failure.
            call = frame.f_locals
            return call.get("name") in _STOP_A_TEMPLATE and not call.get("full_return")
    return False
