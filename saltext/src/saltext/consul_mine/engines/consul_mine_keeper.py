"""On the master: runs the keeper, and evicts from the mine each host whose key is deleted.

.. code-block:: yaml

    engines:
      - consul_mine_keeper:
          forget_after: 30d
          keep: G@role:ca
"""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from consul_mine_salt import evictions, programs, tokens
from consul_mine_salt.errors import MineError
from consul_mine_salt.keeper import Keeper
from consul_mine_salt.node import Node

__opts__: dict[str, Any]
__salt__: dict[str, Any]

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_ROUNDS = 5


def start(
    forget_after: str | int | None = None,
    keep: str | None = None,
    listen: str | None = None,
    token_file: str | None = None,
    tokens: bool = False,
) -> None:
    """The first three are the keeper's flags. `token_file` holds a token with the keeper's rules.

    With `tokens`, it also keeps granted policies current, and revokes the token of a deleted key.
    """
    node = Node(__opts__, __salt__, {}, is_runner=True)
    if not node.is_master:
        raise MineError("the consul_mine_keeper engine runs on a master")
    env = {"CONSUL_HTTP_TOKEN_FILE": token_file} if token_file else {}
    options = {"forget-after": forget_after, "keep": keep, "listen": listen, "nodegroups": _nodegroups(node)}
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    keeper = Keeper(flags, programs.environment(node, env))
    duties: dict[str, Callable[[], None]] = {
        "run the keeper": keeper.keep_running,
        "follow the accepted keys": lambda: evictions.follow_keys(node, env),
    }
    if tokens:
        duties["revoke the tokens of deleted keys"] = lambda: _revoke(node)
        duties["keep the policies current"] = lambda: _keep_policies_current(node)
    try:
        _repeat(duties)
    finally:
        keeper.stop()


def _repeat(duties: dict[str, Callable[[], None]]) -> None:
    """A duty that fails does not hold up the others, and its error is logged once."""
    errors: dict[str, str] = {}
    while True:
        for name, duty in duties.items():
            try:
                duty()
                errors.pop(name, None)
            except (MineError, OSError) as error:
                if errors.get(name) != str(error):
                    log.error("consul_mine_keeper cannot %s, and keeps trying: %s", name, error)
                errors[name] = str(error)
        time.sleep(_SECONDS_BETWEEN_ROUNDS)


def _nodegroups(node: Node) -> Path | None:
    """A file of the master's nodegroups, which `keep` may name."""
    if not node.opts.get("nodegroups"):
        return None
    file = Path(node.opts["cachedir"], "consul_mine_nodegroups.json")
    file.write_text(json.dumps({"nodegroups": node.opts["nodegroups"]}, ensure_ascii=False), encoding="utf-8")
    return file


def _revoke(node: Node) -> None:
    with evictions.open_ledger(node) as ledger:
        if ids := ledger.to_revoke - ledger.to_evict:
            tokens.revoke(node, sorted(ids))
            ledger.to_revoke -= ids


def _keep_policies_current(node: Node) -> None:
    tokens.keep_current(node)
