"""What a runner learns from the minions, and has them do."""

from __future__ import annotations

import time
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import salt.client
import salt.key
import salt.utils.master
import salt.utils.minions
from salt.exceptions import SaltException

from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Node
from consul_mine_salt.reading import agentless

_TARGETS_OF_IDS = ("glob", "pcre", "list")
_FIRST_RETRY, _LAST_RETRY = 5, 3600


@dataclass(frozen=True)
class Return:
    """What a job gave on one minion. If it failed, `value` is the message."""

    value: Any
    failed: bool = False

    @property
    def is_unknown_function(self) -> bool:
        return isinstance(self.value, str) and "is not available" in self.value.partition("\n")[0]


class Retries:
    """When to ask each minion again: after a pause that doubles, or at once when it has started."""

    def __init__(self) -> None:
        self._next: dict[str, tuple[float, float]] = {}

    def take_due(self, ids: Set[str]) -> list[str]:
        """`ids` are all the minions that have work left."""
        now, last = time.monotonic(), dict(self._next)
        due = [minion for minion in sorted(ids) if minion not in last or last[minion][0] <= now]
        for minion in last.keys() - ids:
            self.reset(minion)
        for minion in due:
            pause = min(2 * last[minion][1], _LAST_RETRY) if minion in last else _FIRST_RETRY
            self._next[minion] = (now + pause, pause)
        return due

    def reset(self, minion: str) -> None:
        self._next.pop(minion, None)


def accepted(node: Node) -> set[str]:
    """The ids of the accepted keys. Fails if their folder is missing, which Salt takes for no keys."""
    # Salt's key cache can be a minute old.
    with salt.key.Key({**node.opts, "key_cache": ""}) as keys:
        ids = set(keys.list_keys()["minions"])
    folder = Path(node.opts.get("cluster_pki_dir") or node.opts["pki_dir"], "minions")
    if not ids and node.opts.get("keys.cache_driver", "localfs_key") == "localfs_key" and not folder.is_dir():
        raise MineError(f"{folder}, the folder of the accepted keys, is missing")
    return ids


def matching(node: Node, tgt: object, tgt_type: str, greedy: bool = True) -> list[str]:
    """The accepted minions of a target. With `greedy`, one with no cached grains matches every grain."""
    if tgt_type not in _TARGETS_OF_IDS and not node.opts.get("minion_data_cache", True):
        raise MineError(
            f"with minion_data_cache: False, the master cannot match a target of the type {tgt_type}; "
            "turn that option on, or give a glob or a list"
        )
    matched = salt.utils.minions.CkMinions(node.opts).check_minions(tgt, tgt_type, greedy=greedy)["minions"]
    # Salt also matches the hosts of a roster, and resources.
    return sorted(accepted(node).intersection(matched))


def with_agents(node: Node) -> set[str]:
    """The accepted minions, less those that the master's config calls agentless."""
    ids = accepted(node)
    if target := agentless.target(node):
        return ids.difference(matching(node, target, "compound_pillar_exact", greedy=False))
    return ids


def datacenter_flags(node: Node) -> list[str]:
    """Tells a program where this master's minions are, if the master's config says."""
    names = node.names("consul_mine:datacenter")
    return [f"--datacenter={','.join(names)}"] if names else []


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
