"""The master's engine, which ``state.apply consul_mine.master`` sets up.

It runs the keeper, fires ``consul_mine/host/ID/STATE``, evicts each host whose key is deleted, and takes
out of Consul what ``cache.clear_mine_func`` clears or a new ``mine_get`` restricts. With an ``acl_token`` it
looks after the minions' tokens.

.. code-block:: yaml

    engines:
      - consul_mine_keeper:
          forget_after: 30d
          keep: G@role:ca
"""

from __future__ import annotations

from typing import Any

from consul_mine_salt import options
from consul_mine_salt.engine import Engine
from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Node

__opts__: dict[str, Any]


def start(
    forget_after: str | int | None = None,
    keep: str | None = None,
    listen: str | None = None,
    token_file: str | None = None,
    tokens: bool = True,
) -> None:
    """The first three are the keeper's flags. `token_file` holds a token with the keeper's rules.

    With `tokens: false` it leaves the minions' tokens to the runners `grant` and `revoke`.
    """
    node = Node(dict(__opts__), {}, {}, is_runner=True)
    if not node.is_master:
        raise MineError("the consul_mine_keeper engine runs on a master")
    if not isinstance(keep, (str, type(None))):
        raise MineError(f"keep is {keep!r}; give one compound target as text, such as 'ca* or G@role:db'")
    keeper_options = {"forget-after": forget_after, "keep": keep, "listen": listen}
    flags = [f"--{name}={value}" for name, value in keeper_options.items() if value is not None]
    Engine(node, flags, token_file, options.boolean("tokens", tokens)).run()
