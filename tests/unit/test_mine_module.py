"""The files named mine.py, which hide Salt's own and so must work when little else does."""

import ast
import runpy
import shutil
import sys

import pytest
from salt.exceptions import CommandExecutionError

from consul_mine_salt import programs
from harness import ROOT, run

LOADED = ROOT / "saltext/src/saltext/consul_mine"
DOCKERS_SEND = {"verbose": True, "all": True, "host": True}


@pytest.fixture
def load(make_node):
    """Loads the module for a masterless minion, and gives its functions and what Salt's mine holds."""

    def load(mode, **options):
        held = {}
        functions = {
            "data.get": lambda key: dict(held),
            "data.update": lambda key, values: held.update(values) or True,
            "docker.ps": lambda **_: "containers",
            "test.ping": lambda: True,
            "match.compound": lambda tgt: tgt == "web*",
        }
        node = make_node(functions, file_client="local", consul_mine={"mode": mode, **options})
        given = {"__opts__": node.opts, "__salt__": node.functions, "__context__": {}}
        return runpy.run_path(LOADED / "modules/mine.py", {**given, "__grains__": {}, "__pillar__": {}}), held

    return load


@pytest.fixture
def no_helpers(monkeypatch):
    monkeypatch.setitem(sys.modules, "consul_mine_salt.reloading", None)


@pytest.fixture
def no_agent(fake_program):
    fake_program(programs.AGENT, "echo no agent is running >&2; exit 3")


@pytest.mark.parametrize("kind", ["modules", "runners"])
def test_an_old_python_can_read_it(kind):
    ast.parse((LOADED / kind / "mine.py").read_text(), feature_version=(3, 7))


@pytest.mark.parametrize("mode", [None, "stock", "mirror"])
def test_salts_mine_is_written_without_the_helpers(load, no_helpers, mode, caplog):
    mine, held = load(mode)
    assert mine["send"]("test.ping") is True
    assert held == {"test.ping": True}
    assert ("consul_mine_salt, which cannot be loaded" in caplog.text) is (mode == "mirror")


def test_consul_mode_says_what_is_missing(load, no_helpers):
    mine, _ = load("consul")
    with pytest.raises(CommandExecutionError, match="saltutil.sync_all, and needs Python 3.9"):
        mine["get"]("*", "test.ping")
    assert mine["send"]("docker.ps", **DOCKERS_SEND) is True


def test_dockers_own_send_never_fails_its_call(load, no_agent):
    mine, held = load("consul")
    assert mine["send"]("docker.ps", **DOCKERS_SEND) is True
    assert held == {"docker.ps": "containers"}
    with pytest.raises(CommandExecutionError, match="no agent is running"):
        mine["send"]("test.ping")


def test_an_agentless_minion_writes_only_salts_mine(load, no_agent):
    mine, held = load("consul", agentless="web*")
    assert mine["send"]("test.ping") is True
    assert held == {"test.ping": True}


def test_a_sync_replaces_the_helpers_of_a_running_daemon(tmp_path):
    package = shutil.copytree(ROOT / "saltext/src/consul_mine_salt", tmp_path / "consul_mine_salt")
    (package / "probe.py").write_text("VERSION = 1")
    daemon = """
import os, pathlib, time
def load():
    from consul_mine_salt.reloading import forget_replaced_modules
    forget_replaced_modules()
    from consul_mine_salt import probe
    return probe
first = load()
assert load() is first
pathlib.Path(first.__file__).write_text("VERSION = 22")
os.utime(first.__file__, (time.time(), time.time()))
print(load().VERSION)
"""
    done = run(sys.executable, "-c", daemon, cwd=tmp_path)
    assert done.stdout == "22\n", done.stderr
