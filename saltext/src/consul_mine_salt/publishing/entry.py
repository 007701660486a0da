"""One name in a host's mine: the call behind it, and its result."""

from __future__ import annotations

import copy
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import salt.utils.args
import salt.utils.mine

from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Node
from consul_mine_salt.publishing import definitions

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    name: str
    function: str
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    allow_tgt: Any = None
    allow_tgt_type: str | None = None
    value: Any = None
    error: str | None = None
    # Someone has said to publish it, so it is treated as if it were given to the agent itself.
    as_given: bool = False

    @classmethod
    def from_definition(cls, name: str, definition: object) -> Entry:
        """An item of `mine_functions`."""
        function, args, kwargs, acl = salt.utils.mine.parse_function_definition(copy.deepcopy(definition))
        return cls(str(name), function or name, args, kwargs, **acl)

    @classmethod
    def from_send(cls, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Entry:
        """The arguments of `mine.send`."""
        # A mapping among the arguments holds keyword arguments. An allow_tgt there must count too.
        named = {key: value for arg in args if isinstance(arg, dict) for key, value in arg.items()}
        rest = salt.utils.args.clean_kwargs(**{**named, **kwargs})
        function = rest.pop("mine_function", None) or name
        allow_tgt, allow_tgt_type = rest.pop("allow_tgt", None), rest.pop("allow_tgt_type", None)
        positional = [arg for arg in args if not isinstance(arg, dict)]
        return cls(str(name), function, positional, rest, allow_tgt, allow_tgt_type)

    def run(self, node: Node) -> Entry:
        """This entry with its value, or its error. A name that is no function may be an alias."""
        if self.function == self.name and self.function not in node.functions:
            try:
                definition = definitions.configured(node).get(self.name)
            except MineError as error:
                return replace(self, error=str(error))
            return self._over(Entry.from_definition(self.name, definition))._call(node)
        return self._call(node)

    def _over(self, alias: Entry) -> Entry:
        """The alias's call, with any arguments of this one in place of its own."""
        acl = self if self.allow_tgt else alias
        return replace(
            self,
            function=alias.function,
            args=self.args or alias.args,
            kwargs={**alias.kwargs, **self.kwargs},
            allow_tgt=acl.allow_tgt,
            allow_tgt_type=acl.allow_tgt_type,
        )

    def _call(self, node: Node) -> Entry:
        if self.function not in node.functions:
            return replace(self, error=f"Salt has no function {self.function}")
        try:
            # Salt's call_function refuses an optional argument by position, as in `network.ip_addrs: [eth0]`.
            value = node.functions[self.function](*self.args, **self.kwargs)
        except Exception as error:
            log.debug("The mine function %s failed", self.name, exc_info=True)
            return replace(self, error=f"{type(error).__name__}: {error}")
        return replace(self, value=value)

    def for_master(self) -> Any:
        if self.allow_tgt:
            return salt.utils.mine.wrap_acl_structure(self.value, self.allow_tgt, self.allow_tgt_type)
        return self.value
