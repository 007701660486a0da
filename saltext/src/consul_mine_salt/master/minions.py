"""What a runner learns from the minions, and has them do."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import salt.client
import salt.utils.master
import salt.utils.minions
from salt.exceptions import SaltException

from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Node


@dataclass(frozen=True)
class Return:
    """What a job gave on one minion. If it failed, `value` is the message."""

    value: Any
    failed: bool = False

    @property
    def is_unknown_function(self) -> bool:
        return isinstance(self.value, str) and "is not available" in self.value.partition("\n")[0]


def matching(node: Node, tgt: object, tgt_type: str, greedy: bool = True) -> list[str]:
    """With `greedy`, a minion that the master has no grains of matches every grain."""
    return sorted(
        salt.utils.minions.CkMinions(node.opts).check_minions(tgt, tgt_type, greedy=greedy)["minions"]
    )


def cached_mines(node: Node, tgt: object, tgt_type: str) -> dict[str, dict[str, Any]]:
    """The master's mine of each minion in the target, before any ACL."""
    # When nothing matches, Salt goes on to return every minion's mine.
    cached = salt.utils.master.MasterPillarUtil(tgt, tgt_type, opts=node.opts).get_cached_mine_data()
    return {
        minion: {str(name): value for name, value in cached.get(minion, {}).items()}
        for minion in matching(node, tgt, tgt_type)
    }


def cached_grains(node: Node, tgt: object, tgt_type: str) -> dict[str, dict[str, Any]]:
    """The grains that the master matches the mine's targets against."""
    cache = salt.utils.master.MasterPillarUtil(tgt, tgt_type, grains_fallback=False, opts=node.opts)
    return dict(cache.get_minion_grains())


def answering(node: Node, tgt: object, tgt_type: str) -> set[str]:
    return {
        minion for minion, returned in ask(node, tgt, tgt_type, "test.ping").items() if returned.value is True
    }


def ask(node: Node, tgt: object, tgt_type: str, function: str, **arguments: object) -> dict[str, Return]:
    """The returns of the minions that answer."""
    if not tgt:
        return {}
    return {
        minion: Return(reply.get("ret"), bool(reply.get("retcode")))
        for minion, reply in _run(node, tgt, tgt_type, function, **arguments).items()
        if reply and reply.get("out") != "no_return"
    }


def update(node: Node, function: str, tgt: object, tgt_type: str, **arguments: object) -> dict[str, Any]:
    """Fails unless every minion of the target succeeds."""
    replies = _run(node, tgt, tgt_type, function, **arguments)
    if not replies:
        raise MineError(f"no minion matches {tgt!r}")
    failures = [
        f"{minion}: {reply['ret'] if reply else 'no answer'}"
        for minion, reply in sorted(replies.items())
        if not reply or reply.get("retcode")
    ]
    if failures:
        raise MineError(
            "\n".join([f"{function} failed on {len(failures)} of {len(replies)} minions", *failures])
        )
    return {minion: reply["ret"] for minion, reply in sorted(replies.items())}


def _run(node: Node, tgt: object, tgt_type: str, function: str, **arguments: object) -> dict[str, Any]:
    """A minion that does not answer has the reply False, or one with a message and a retcode."""
    try:
        with salt.client.get_local_client(node.opts["conf_file"]) as client:
            return dict(client.cmd(tgt, function, tgt_type=tgt_type, kwarg=arguments, full_return=True))
    except SaltException as error:
        raise MineError(f"could not run {function} on {tgt!r}: {error}") from None
