"""The arguments of `mine.get`, checked, and the shapes of its answer."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from consul_mine_salt.errors import MineError

ByFunction = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Question:
    tgt: str | list[str]
    tgt_type: str
    functions: list[str]
    # Salt answers {function: {id: value}} for a list, even of one, and for "a,b".
    nested: bool = True

    @classmethod
    def parse(cls, tgt: object, fun: object, tgt_type: str | None) -> Question:
        names = fun.split(",") if isinstance(fun, str) else fun
        if not isinstance(names, (list, tuple)) or not names or not all(map(_is_function_name, names)):
            raise MineError(f"fun is {fun!r}; give the name of a mine function, or a list of names")
        functions = list(dict.fromkeys(names))
        nested = not isinstance(fun, str) or len(functions) > 1
        return cls(*parse_target(tgt, tgt_type), functions, nested)

    @property
    def target_text(self) -> str:
        return self.tgt if isinstance(self.tgt, str) else "\n".join(self.tgt)

    @property
    def may_name_nodegroup(self) -> bool:
        return self.tgt_type == "nodegroup" or (self.tgt_type == "compound" and "N@" in self.tgt)

    def shape(self, answer: ByFunction) -> dict[str, Any]:
        """Salt's form of an answer, which leaves out a function that no host has."""
        if self.nested:
            return {function: hosts for function, hosts in answer.items() if hosts}
        return answer[self.functions[0]]

    def unshape(self, answer: dict[str, Any]) -> ByFunction:
        if self.nested:
            return {function: answer.get(function, {}) for function in self.functions}
        return {self.functions[0]: answer}


def parse_target(tgt: object, tgt_type: str | None) -> tuple[str | list[str], str]:
    kind = str(tgt_type or "glob").lower()
    # Salt's command line turns the id 101 into a number.
    if isinstance(tgt, (str, int)):
        return str(tgt), kind
    if isinstance(tgt, Iterable):
        words = [str(word) for word in tgt]
        if kind == "compound":
            return " ".join(words), kind
        if kind == "list":
            return words, kind
    raise MineError(f"{tgt!r} is not a target of the type {kind}")


def _is_function_name(name: object) -> bool:
    return isinstance(name, str) and name != "" and "," not in name
