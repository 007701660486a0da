"""The minion or master that a call runs on, and its options."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import salt.config
import salt.pillar
import salt.utils.data

from consul_mine_salt import last_pillar, options
from consul_mine_salt.errors import MineError
from consul_mine_salt.options import may_hold


class Mode(enum.Enum):
    STOCK = "stock"
    MIRROR = "mirror"
    CONSUL = "consul"


@dataclass(frozen=True, repr=False)
class Node:
    """What Salt's loader gives a module. A runner has no grains, pillar or `config.get`."""

    opts: Mapping[str, Any]
    functions: Mapping[str, Callable[..., Any]]
    context: MutableMapping[str, Any]
    grains: Mapping[str, Any] = field(default_factory=dict)
    pillar: Mapping[str, Any] = field(default_factory=dict)
    is_runner: bool = False

    @property
    def id(self) -> str:
        return str(self.opts["id"])

    @property
    def is_master(self) -> bool:
        """True in runners, and while the master renders pillar, an orchestration or a reactor."""
        return self.opts.get("__role") == "master"

    @property
    def is_masterless(self) -> bool:
        return not self.is_master and self.opts["file_client"] == "local"

    @property
    def has_broken_pillar(self) -> bool:
        return "_errors" in self.pillar

    @cached_property
    def is_without_its_master(self) -> bool:
        """True under `salt-call --local` on a minion that has a master, whose pillar is then unknown."""
        if not self.is_masterless or not self.opts.get("local"):
            return False
        config = salt.config.minion_config(self.opts["conf_file"], minion_id=self.id, cache_minion_id=False)
        if config["file_client"] == "local" or config["master_type"] == "disable":
            return False
        has_connected = Path(self.opts["pki_dir"], "minion_master.pub").exists()
        return has_connected or bool(config["master"] != salt.config.DEFAULT_MINION_OPTS["master"])

    @cached_property
    def _sources(self) -> tuple[Mapping[str, Any], ...]:
        """Where options can be set. A misspelt one fails the call, since it may be meant to keep a secret."""
        of_minion = () if self.is_master else (self.grains, self.pillar, self.pillar.get("master"))
        found = tuple(source for source in (self.opts, *of_minion) if isinstance(source, Mapping))
        for source in found:
            options.check_keys(source.get("consul_mine"))
        return found

    @cached_property
    def _from_last_pillar(self) -> Mapping[str, Any]:
        """The options that stand in for those of a broken pillar. A sound one is kept for that."""
        if self.is_master:
            return {}
        if self.has_broken_pillar:
            return last_pillar.recall(self.opts["cachedir"])
        # With no master, pillar is empty for the calls that are made while it renders.
        if not self.is_masterless or (self.pillar and not self.is_without_its_master):
            last_pillar.keep(self.opts["cachedir"], self.pillar)
        return {}

    def option(self, key: str) -> Any:
        # The config and the grains beat pillar.
        if key in self._from_last_pillar and not (may_hold(self.opts, key) or may_hold(self.grains, key)):
            return self._from_last_pillar[key]
        if not any(may_hold(source, key) for source in self._sources):
            return None
        if self.is_runner:
            return salt.utils.data.traverse_dict_and_list(self.opts, key)
        # While the master renders pillar, the grains and the pillar are a minion's, which must not
        # be able to point the master, with the master's token, at an address of its own.
        return self.functions["config.get"](key, None, omit_grains=self.is_master, omit_pillar=self.is_master)

    def names(self, key: str) -> list[str]:
        """An option that lists names."""
        return options.names(key, self.option(key))

    def render_pillar(self, clean_cache: bool = False) -> Mapping[str, Any]:
        """Renders this minion's pillar anew. `clean_cache` also passes over the master's cache of it."""
        renderer = salt.pillar.get_pillar(
            dict(self.opts),
            dict(self.grains),
            self.id,
            self.opts.get("saltenv"),
            pillarenv=self.opts.get("pillarenv"),
            clean_cache=clean_cache,
        )
        pillar: Mapping[str, Any] = renderer.compile_pillar()
        return pillar

    def refresh_pillar(self) -> None:
        """Has the daemon fetch its pillar anew, for later jobs. Each `salt-call` fetches its own."""
        if self.opts.get("__cli") == "salt-minion":
            self.functions["saltutil.refresh_pillar"](wait=True)

    @property
    def mode(self) -> Mode:
        name = self.option("consul_mine:mode")
        if name is None:
            return Mode.STOCK
        try:
            return Mode(name)
        except ValueError:
            raise MineError(f"consul_mine:mode is {name!r}; use stock, mirror or consul") from None
