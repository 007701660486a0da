"""Gives a minion the Consul token that ``salt-run consul_mine.grant`` made for it, as ``consul_mine:token``.

.. code-block:: yaml

    ext_pillar:
      - consul_mine: {}
"""

from __future__ import annotations

from typing import Any

from consul_mine_salt.tokens import grants

__opts__: dict[str, Any]


def ext_pillar(minion_id: str, pillar: dict[str, Any], *_: object) -> dict[str, Any]:
    """`minion_id` is the id that the master authenticated. A grain could claim to be any other."""
    token = grants.for_pillar(__opts__, minion_id)
    return {"consul_mine": {"token": token, "from_master": {"token_is_granted": True}}} if token else {}
