"""Tells a minion what only the master knows.

That is which functions the ``mine_get`` ACL gives to every minion, which names Salt's mine holds of
this one, and, as ``consul_mine:token``, the Consul token that ``consul_mine.grant`` made for it.

.. code-block:: yaml

    ext_pillar:
      - consul_mine: {}
"""

from __future__ import annotations

from typing import Any

from consul_mine_salt.publishing import from_master
from consul_mine_salt.tokens import grants

__opts__: dict[str, Any]


def ext_pillar(minion_id: str, pillar: dict[str, Any], *_: object) -> dict[str, Any]:
    """`minion_id` is the id that the master authenticated. A grain could claim to be any other."""
    facts = from_master.for_pillar(__opts__, minion_id)
    if token := grants.for_pillar(__opts__, minion_id):
        return {"consul_mine": {"token": token, "from_master": {**facts, "token_is_granted": True}}}
    return {"consul_mine": {"from_master": facts}}
