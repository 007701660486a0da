"""The queries that are timed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Grains = dict[str, Any]


@dataclass(frozen=True)
class Case:
    tgt_type: str
    target: str
    # What the answer should be, worked out with no help from the product.
    matches: Callable[[Grains], bool]
    # The folders, besides the function's, that a correct answer has to read whole.
    folders: tuple[str, ...] = ()
    function: str = "network.ip_addrs"

    @property
    def label(self) -> str:
        flag = {"glob": "", "grain": "-G ", "compound": "-C ", "list": "-L ", "ipcidr": "-S "}[self.tgt_type]
        if self.tgt_type == "list":
            return f"{flag}(ids)"
        return flag + (self.target if self.tgt_type in ("grain", "ipcidr") else f"'{self.target}'")


CACHE = Case("grain", "role:cache", lambda g: g["role"] == "cache", ("index/role/cache/",))
WEB = Case("grain", "role:web", lambda g: g["role"] == "web", ("index/role/web/",))
COMPOUND = Case(
    "compound",
    "G@role:web and G@env:prod and not G@dc:sin",
    lambda g: g["role"] == "web" and g["env"] == "prod" and g["dc"] != "sin",
    ("index/role/web/", "index/env/prod/", "index/dc/sin/"),
)
EVERYONE = Case("glob", "*", lambda g: True)
SUBNET = Case("ipcidr", "10.0.1.0/24", lambda g: g["ipv4"][0].startswith("10.0.1."), ("grains/",))

AGAINST_SALT = [
    CACHE,
    WEB,
    COMPOUND,
    EVERYONE,
    Case("glob", "cache*", lambda g: g["role"] == "cache", function="ssh.host_keys"),
    Case("grain", "cpu_flags:avx512f", lambda g: "avx512f" in g["cpu_flags"], ("grains/",)),
]

# `zone` is a flat copy of `cloud:zone`, so that both give the same hosts.
NESTED_AND_FLAT = [
    Case("grain", "cloud:zone:ams-1", lambda g: g["zone"] == "ams-1", ("index/cloud=3Azone/ams-1/",)),
    Case("grain", "zone:ams-1", lambda g: g["zone"] == "ams-1", ("index/zone/ams-1/",)),
]


def hundred_hosts(fleet: list[Grains]) -> list[Case]:
    """Three ways to ask for the 100 hosts that `queries.prepare_fleet` has picked."""
    ids = ",".join(grains["id"] for grains in fleet if "picked" in grains)
    targets = [("grain", "picked:true", ("index/picked/true/",)), ("glob", "picked-*", ()), ("list", ids, ())]
    return [Case(kind, text, lambda g: "picked" in g, folders) for kind, text, folders in targets]
