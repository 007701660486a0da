"""Reads any number of names from Consul, as Salt's mine may have them."""

from __future__ import annotations

from dataclasses import replace

from consul_mine_salt.node import Node
from consul_mine_salt.reading import query, read
from consul_mine_salt.reading.question import Question

# Every version of the program takes this many, and they fit on a command line.
_NAMES_AT_ONCE = 30
_LONGEST_NAME = 255


def report(node: Node, question: Question) -> query.Report:
    """A name that Consul cannot hold is one that no host has there."""
    whole = query.Report({name: {} for name in question.functions}, {name: [] for name in question.functions})
    names = [name for name in question.functions if _fits_consul(name)]
    for start in range(0, len(names), _NAMES_AT_ONCE):
        part = read.live_report(node, replace(question, functions=names[start : start + _NAMES_AT_ONCE]))
        whole.values.update(part.values)
        whole.restricted.update(part.restricted)
    return whole


def _fits_consul(name: str) -> bool:
    plain = name.isprintable() and "," not in name and name == name.strip()
    return plain and 0 < len(name.encode()) <= _LONGEST_NAME
