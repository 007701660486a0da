"""What a runner learns from the minions, and has them do."""

from __future__ import annotations

from typing import Any

import salt.client
import salt.utils.master
import salt.utils.minions
from salt.exceptions import SaltException

from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Node


def cached_mines(node: Node, tgt: object, tgt_type: str) -> dict[str, dict[str, Any]]:
    """The master's mine of each minion in the target, before any ACL."""
    matched = salt.utils.minions.CkMinions(node.opts).check_minions(tgt, tgt_type)["minions"]
    # When nothing matches, Salt goes on to return every minion's mine.
    cached = salt.utils.master.MasterPillarUtil(tgt, tgt_type, opts=node.opts).get_cached_mine_data()
    return {minion: cached.get(minion, {}) for minion in matched}


def answering(node: Node, tgt: object, tgt_type: str) -> set[str]:
    replies = _run(node, tgt, tgt_type, "test.ping")
    return {minion for minion, reply in replies.items() if reply and reply.get("ret") is True}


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
