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
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from consul_mine_salt import options, programs
from consul_mine_salt.errors import MineError
from consul_mine_salt.master import evictions
from consul_mine_salt.master.keeper import Keeper
from consul_mine_salt.node import Node
from consul_mine_salt.tokens.grants import keep_current

__opts__: dict[str, Any]
__salt__: dict[str, Any]

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_KEY_ROUNDS = 4
_SECONDS_BETWEEN_TOKEN_ROUNDS = 10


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
    node = Node(dict(__opts__), __salt__, {}, is_runner=True)
    if not node.is_master:
        raise MineError("the consul_mine_keeper engine runs on a master")
    if not isinstance(keep, (str, type(None))):
        raise MineError(f"keep is {keep!r}; give one compound target as text, such as 'ca* or G@role:db'")
    env = {"CONSUL_HTTP_TOKEN_FILE": token_file} if token_file else {}
    given = {"forget-after": forget_after, "keep": keep, "listen": listen, "nodegroups": _nodegroups(node)}
    flags = [f"--{name}={value}" for name, value in given.items() if value is not None]
    keeper = Keeper(flags, programs.environment(node, env))
    if options.boolean("tokens", tokens):
        # Many policies take minutes to renew, and no eviction is to wait for that.
        threading.Thread(target=_look_after_tokens, args=(node,), daemon=True).start()
    duties = {
        "run the keeper": keeper.keep_running,
        "follow the accepted keys": lambda: evictions.follow_keys(node, env),
    }
    try:
        _repeat(duties, _SECONDS_BETWEEN_KEY_ROUNDS)
    finally:
        keeper.stop()


def _look_after_tokens(node: Node) -> None:
    duties = {
        "revoke the tokens of deleted keys": lambda: evictions.revoke_tokens(node),
        "keep the policies current": lambda: keep_current(node),
    }
    _repeat(duties, _SECONDS_BETWEEN_TOKEN_ROUNDS)


def _repeat(duties: Mapping[str, Callable[[], None]], pause: float) -> None:
    """A duty that fails does not hold up the others, and its error is logged once."""
    errors: dict[str, str] = {}
    while True:
        for name, duty in duties.items():
            try:
                duty()
                errors.pop(name, None)
            except Exception as error:
                if errors.get(name) != str(error):
                    is_bug = not isinstance(error, MineError)
                    log.error("consul_mine_keeper cannot %s for now: %s", name, error, exc_info=is_bug)
                errors[name] = str(error)
        time.sleep(pause)


def _nodegroups(node: Node) -> Path | None:
    """A file of the master's nodegroups, which `keep` may name."""
    if not node.opts.get("nodegroups"):
        return None
    file = Path(node.opts["cachedir"], "consul_mine_nodegroups.json")
    file.write_text(json.dumps({"nodegroups": node.opts["nodegroups"]}, ensure_ascii=False), encoding="utf-8")
    return file
