"""Tests of the extension that need no daemon. They import it, and Salt 3008 from its own environment."""

import importlib
import sys

import pytest

from harness import ROOT, TOOLS

sys.path.insert(0, str(ROOT / "saltext/src"))
# Last, so that pytest keeps its own packages. A real package still beats the folder tests/salt.
sys.path.extend(map(str, TOOLS.glob("salt3008/lib/python*/site-packages")))

# Salt adds an import hook of a kind that pytest's own importing trips over.
_hooks = list(sys.meta_path)
_logging = importlib.import_module("salt._logging")
sys.meta_path[:] = _hooks
# It would keep every record, and print them all at exit.
_logging.shutdown_temp_handler()


@pytest.fixture
def make_node(tmp_path):
    """Makes a minion, web1, whose `config.get` reads the options, then pillar. `functions` are its others."""
    from salt.utils.data import traverse_dict_and_list

    from consul_mine_salt.node import Node

    def make(functions=(), grains=(), pillar=(), **options):
        opts = {"id": "web1", "file_client": "remote", "cachedir": str(tmp_path), **options}

        def option(key, default=None, **_):
            return traverse_dict_and_list(opts, key, traverse_dict_and_list(dict(pillar), key, default))

        def merge(key, default, omit_opts=False, omit_pillar=False, **_):
            visible = {**({} if omit_pillar else dict(pillar)), **({} if omit_opts else opts)}
            return visible.get(key, default)

        known = {"config.get": option, "config.merge": merge, **dict(functions)}
        return Node(opts, known, {}, dict(grains), dict(pillar))

    return make


@pytest.fixture
def fake_program(tmp_path, monkeypatch):
    """Puts a shell script on PATH under a program's name."""
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    def install(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return install
