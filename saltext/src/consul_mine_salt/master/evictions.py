"""Keeps the evictions in Consul in step with the master's accepted keys."""

from __future__ import annotations

import fcntl
import json
import logging
import shlex
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from pathlib import Path

import salt.key
import salt.utils.atomicfile

from consul_mine_salt import programs
from consul_mine_salt.errors import MineError
from consul_mine_salt.master.ledger import Ledger
from consul_mine_salt.node import Node
from consul_mine_salt.tokens import grants

log = logging.getLogger(__name__)

# Keeps a command line short, and a run of the program within its time.
_IDS_AT_ONCE = 100


def follow_keys(node: Node, env: Mapping[str, str]) -> None:
    """One round. What it cannot finish stays in the ledger for the next."""
    with _open_ledger(node) as ledger:
        refused = ledger.observe(_accepted_keys(node))
        if refused:
            log.error(
                "%d keys, most of the fleet, were deleted at once, so none of their hosts is evicted. "
                "If they are to be, run: consul-mine evict -- %s",
                len(refused),
                shlex.join(sorted(refused)),
            )
        if not (ledger.evicted or ledger.to_lift):
            return
        ledger.compare(set(json.loads(programs.run(node, programs.QUERY, "evict", ["--list"], env=env))))
        for ids in _batches(ledger.to_evict):
            programs.run(node, programs.QUERY, "evict", ["--", *ids], env=env)
            ledger.to_evict.difference_update(ids)
            log.warning("Evicted from the mine, since their keys were deleted: %s", ", ".join(ids))
        for ids in _batches(ledger.to_lift):
            programs.run(node, programs.QUERY, "evict", ["--lift", "--", *ids], env=env)
            ledger.to_lift.difference_update(ids)
            log.warning("No longer evicted from the mine: %s", ", ".join(ids))


def revoke_tokens(node: Node) -> None:
    """Of the hosts whose eviction is done, since an agent needs its token to read its mark."""
    with _open_ledger(node) as ledger:
        due = ledger.to_revoke - ledger.to_evict
    for ids in _batches(due):
        grants.revoke(node, ids)
        with _open_ledger(node) as ledger:
            ledger.to_revoke.difference_update(ids)


def readmit(node: Node, ids: Set[str]) -> list[str]:
    """Lift evictions so that the engine does not put them back. Returns the hosts that had one."""
    if not ids:
        raise MineError("give the ids of the hosts to readmit")
    with _open_ledger(node) as ledger:
        ledger.readmit(ids)
        lifted = programs.run(node, programs.QUERY, "evict", ["--lift", "--out=json", "--", *sorted(ids)])
        ledger.to_lift -= ids
    return sorted(host for host, outcome in json.loads(lifted).items() if outcome == "lifted")


@contextmanager
def _open_ledger(node: Node) -> Iterator[Ledger]:
    """The ledger, for one process at a time. It is saved even if the work fails."""
    file = Path(node.opts["cachedir"], "consul_mine_keeper.json")
    try:
        with file.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            saved = _load(file)
            before = saved and saved.to_json()
            # The keys of a first look were not accepted just now, so their marks are not to be lifted.
            ledger = saved or Ledger(accepted=_accepted_keys(node))
            try:
                yield ledger
            finally:
                if ledger.to_json() != before:
                    with salt.utils.atomicfile.atomic_open(str(file), "w") as new:
                        new.write(ledger.to_json())
    except OSError as error:
        raise MineError(f"cannot keep the list of accepted keys in {file}: {error}") from None


def _load(file: Path) -> Ledger | None:
    try:
        return Ledger.parse(file.read_text(encoding="utf-8"))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, AttributeError) as error:
        aside = file.replace(file.with_suffix(".corrupt"))
        log.error("%s is corrupt (%s). It is now %s, and the engine starts afresh", file, error, aside)
        return None


def _accepted_keys(node: Node) -> set[str]:
    # Salt's key cache can be a minute old.
    with salt.key.Key({**node.opts, "key_cache": ""}) as keys:
        return set(keys.list_keys()["minions"])


def _batches(ids: Set[str]) -> list[list[str]]:
    ordered = sorted(ids)
    return [ordered[start : start + _IDS_AT_ONCE] for start in range(0, len(ordered), _IDS_AT_ONCE)]
