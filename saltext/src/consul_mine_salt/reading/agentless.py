"""Hosts that cannot run the agent, for which Salt's own mine answers."""

from __future__ import annotations

import shutil

from consul_mine_salt import programs, stock
from consul_mine_salt.node import Node
from consul_mine_salt.reading import query
from consul_mine_salt.reading.question import ByFunction, Question, parse_target

_OPTION = "consul_mine:agentless"


def target(node: Node) -> str | None:
    """The compound target that names them."""
    value = node.option(_OPTION)
    return str(parse_target(value, "compound")[0]) if value else None


def is_this_minion(node: Node) -> bool:
    tgt = target(node)
    return tgt is not None and not node.is_master and bool(node.functions["match.compound"](tgt))


def cannot_read_consul(node: Node) -> bool:
    """Such a minion, as on Windows, goes on reading Salt's mine, though its fleet's mode is consul."""
    return is_this_minion(node) and shutil.which(programs.QUERY) is None


def values(node: Node, question: Question) -> ByFunction:
    """What Salt's mine has for the agentless hosts of the question's target."""
    tgt = target(node)
    if tgt is None:
        return {}
    reason = f"{_OPTION} needs the Salt master"
    # Two questions, since not every target can be written as a term of a compound.
    agentless = _hosts(stock.ask_master(node, Question(tgt, "compound", question.functions), reason))
    if not agentless:
        return {}
    answer = stock.ask_master(node, question, reason)
    wanted = agentless & _hosts(answer)
    if wanted:
        # Otherwise a target that is too wide would bring dead and evicted hosts back.
        wanted -= query.presence(node, sorted(wanted), question.scope).keys()
    return {
        f: {host: value for host, value in hosts.items() if host in wanted} for f, hosts in answer.items()
    }


def _hosts(answer: ByFunction) -> set[str]:
    return {host for hosts in answer.values() for host in hosts}
