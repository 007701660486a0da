"""Warns when an answer is short for a reason that Salt keeps to itself."""

from __future__ import annotations

import json
import logging
from collections.abc import Collection

from consul_mine_salt import programs, stock
from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Node
from consul_mine_salt.reading import query
from consul_mine_salt.reading.question import Question

log = logging.getLogger(__name__)


def warn(
    node: Node, question: Question, function: str, answered: Collection[str], restricted: Collection[str]
) -> None:
    refused = [host for host in restricted if host not in answered]
    # Between minions, a refusal is what allow_tgt is for.
    if refused and node.is_master:
        log.warning(
            "mine.get left out %s of %d host(s), such as %s: it has allow_tgt, which admits only minions. "
            "Ask from a minion that it names, or run `salt-run cache.mine`",
            function,
            len(refused),
            refused[0],
        )
    if not answered and not restricted and _matches_a_host(node, question):
        log.warning(
            "mine.get: no matching host has the mine function %s. `consul-mine functions` lists the names",
            function,
        )


def _matches_a_host(node: Node, question: Question) -> bool:
    """True if it is not known, as for a pillar target."""
    if not question.target_text:
        return False
    try:
        with query.target_arguments(question, stock.nodegroups(node, question)) as target:
            words = ["--min-hosts=0", *question.scope.host_flags(), *target]
            hosts = programs.run(node, programs.QUERY, "hosts", words, question.target_text, quiet=True)
    except MineError:
        return True
    return bool(json.loads(hosts))
