"""Which of Salt's values stay with the master, so that Consul has only a marker of them."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from consul_mine_salt.node import Node
from consul_mine_salt.publishing import definitions, from_master, token
from consul_mine_salt.publishing.entry import Entry

# The agent's filter has these too, and judges the names of grains by them.
_FILTERED_NAME = re.compile("passw(or)?d|secret|token", re.IGNORECASE)
_OTHER_SECRET_NAME = re.compile(
    r"credential|private[_-]?key|passphrase|api[_-]?key|(^|[\W_])(pass|pw)$", re.IGNORECASE
)
_URL_WITH_PASSWORD = re.compile(r"://[^/\s:@]*:[^/\s@]+@|[?&;]passw(or)?d=[^&;\s]", re.IGNORECASE)
# These give what is stored under their argument, so the argument names the value.
_LOOK_UPS = ("pillar.", "config.", "environ.", "sdb.", "grains.")
# Salt's Docker module sends this unasked, with the environment of every container.
_DOCKER = "docker.ps"
_TOKEN_OPTIONS = (
    *("consul_mine:token", "consul_mine:acl_token", "consul:token", "consul.token"),
    *("consul_mine:agent:consul:token", "consul_mine:query:consul:token"),
)
# A shorter one would be found in values by chance.
_SHORTEST_TOKEN = 8


def looks_secret(name: str) -> bool:
    return bool(_FILTERED_NAME.search(name) or _OTHER_SECRET_NAME.search(name))


def is_listed(name: str, globs: Collection[str]) -> bool:
    """Whether `master_only` keeps this name."""
    return not is_excepted(name, globs) and any(fnmatchcase(name, glob) for glob in globs)


def is_excepted(name: str, globs: Collection[str]) -> bool:
    """Whether a `!name` in `master_only` publishes this name."""
    return any(glob.startswith("!") and fnmatchcase(name, glob[1:]) for glob in globs)


@dataclass(frozen=True)
class Privacy:
    """A minion's settings, and what follows from them for each value."""

    master_only: Sequence[str] = ()
    # The names in `mine_functions`, and those of them that config or pillar gives an `allow_tgt`.
    defined: Set[str] = frozenset()
    with_allow_tgt: Set[str] = frozenset()
    # What the master's ACL lets every minion read, or None if it has no ACL.
    open_to_all: Sequence[str] | None = None
    tokens: Collection[str] = ()
    is_pillar_broken: bool = False

    @classmethod
    def of(cls, node: Node) -> Privacy:
        entries = [
            Entry.from_definition(*item) for layer in definitions.layers(node) for item in layer.items()
        ]
        return cls(
            node.names("consul_mine:master_only"),
            {entry.name for entry in entries},
            {entry.name for entry in entries if entry.allow_tgt},
            node.option("consul_mine:from_master:open_to_all"),
            _own_tokens(node),
            node.has_broken_pillar,
        )

    def why_kept(self, entry: Entry) -> str | None:
        """Why the entry stays with the master, or None. One that has not run is judged by its call."""
        if rule := self.rule_against(entry):
            return rule
        if is_excepted(entry.name, self.master_only):
            return None
        if is_listed(entry.name, self.master_only):
            return "it is under master_only"
        if entry.as_given:
            return None
        if entry.name == _DOCKER and entry.name not in self.defined:
            return "it shows each container's environment"
        if any(map(looks_secret, _names(entry))):
            return "its name looks secret"
        # The agent takes the private keys out of this one.
        if entry.function == "ssh.host_keys":
            return None
        return self.secret_in(entry.value, are_grains=entry.function.startswith("grains."))

    def rule_against(self, entry: Entry) -> str | None:
        """The reasons that a `!name` does not lift."""
        if entry.allow_tgt or entry.name in self.with_allow_tgt:
            return "it has allow_tgt"
        if not from_master.is_open(entry.name, self.open_to_all):
            return "the master's mine_get keeps it from some minion"
        if self.is_pillar_broken:
            return "pillar, which may restrict it, failed to render"
        return None

    def secret_in(self, value: object, are_grains: bool = False) -> str | None:
        for key, item in _walk(value):
            if item and _is_secret_key(key, item, are_grains):
                return "it holds a key whose name looks secret"
            if not isinstance(item, (str, bytes)):
                continue
            text = item if isinstance(item, str) else item.decode("latin-1")
            if "PRIVATE KEY" in text:
                return "it holds a private key"
            if _URL_WITH_PASSWORD.search(text):
                return "it holds a URL with a password"
            if any(own in text for own in self.tokens):
                return "it holds this host's Consul token"
        return None


def _names(entry: Entry) -> Iterator[str]:
    yield from (entry.name, entry.function)
    if entry.function.startswith(_LOOK_UPS):
        keys = [key for key in (*entry.args, entry.kwargs.get("key")) if isinstance(key, str)]
        are_grains = entry.function.startswith("grains.")
        yield from (key for key in keys if not (are_grains and _FILTERED_NAME.search(key)))


def _is_secret_key(key: str, item: object, are_grains: bool) -> bool:
    if _FILTERED_NAME.search(key):
        return not are_grains
    # A count of tests that pass is no password.
    return bool(_OTHER_SECRET_NAME.search(key)) and not isinstance(item, (int, float))


def _walk(value: object, key: str = "") -> Iterator[tuple[str, object]]:
    """Every part of a value, each with its key if it has one. Keys are parts too."""
    yield key, value
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield "", name
            yield from _walk(item, name.decode("latin-1") if isinstance(name, bytes) else str(name))
    elif isinstance(value, (list, tuple, Set)):
        for item in value:
            yield from _walk(item)


def _own_tokens(node: Node) -> set[str]:
    tokens = [os.environ.get("CONSUL_HTTP_TOKEN"), *map(node.option, _TOKEN_OPTIONS)]
    files = [
        *(os.environ.get("CONSUL_HTTP_TOKEN_FILE"), token.FORMULAS_FILE, token.agents_file(node)),
        *map(node.option, ("consul:token_file", "consul.token_file")),
    ]
    for file in filter(None, files):
        with suppress(OSError, UnicodeError):
            tokens.append(Path(file).read_text(encoding="utf-8").strip())
    return {str(found) for found in tokens if found and len(str(found)) >= _SHORTEST_TOKEN}
