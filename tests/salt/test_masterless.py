"""The extension with no master, installed by each of the three ways."""

import shutil
import sys

import pytest

from harness import ROOT, run, wait_for

from .rig import PATIENCE, STATES, Masterless, failure, in_order

SOURCE = ROOT / "saltext/src"


def pip_install(requirement, folder):
    flags = ("--quiet", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--target", folder)
    done = run(sys.executable, "-m", "pip", "install", *flags, requirement, cwd=folder.parent, timeout=280)
    assert done.returncode == 0, done.stderr
    assert not [path for path in folder.rglob("*") if path.is_symlink()]
    return folder


def wheel():
    wheels = list((ROOT / "dist").glob("saltext_consul_mine-*.whl"))
    assert len(wheels) == 1, "run `make wheel`"
    return wheels[0]


@pytest.fixture
def solo(version, store, tmp_path):
    """Makes a minion and its agent, alone under a prefix. It finds Consul by Consul's variables."""
    agents = []

    def make(roots=(), python_path="", agent=(), **config):
        prefix = tmp_path.name
        agents.append(store.agent("solo", wait=False, prefix=prefix, **dict(agent)))
        options = {"mode": "consul", "prefix": prefix, "state_dir": str(agents[-1].state_dir)}
        env = store.env(PYTHONPATH=python_path)
        minion = Masterless(version, tmp_path / "m", env, roots or [tmp_path], consul_mine=options, **config)
        minion.agent, minion.prefix = agents[-1], prefix
        return minion

    yield make
    for agent in agents:
        agent.stop()


@pytest.mark.parametrize("way", ["wheel", "git", "file_server"])
def test_each_way_of_installing_does_the_main_job(way, solo, store, tmp_path):
    config = {"grains": {"role": "web"}, "mine_functions": {"test.echo": ["hello"]}}
    if way == "file_server":
        minion = solo(roots=[STATES], **config)
        minion.call("saltutil.sync_all")
    else:
        requirement = wheel() if way == "wheel" else f"git+file://{ROOT}#subdirectory=saltext"
        minion = solo(python_path=pip_install(requirement, tmp_path / "site"), **config)
    minion.agent.wait_until_published()
    states = {
        "update": {"module": ["run", {"order": 1}, {"mine.update": []}]},
        "release": {"consul_mine": ["present", {"order": 2}, {"value": 7}]},
        "get": {"module": ["run", {"order": 3}, {"mine.get": ["solo", "test.echo,release"]}]},
    }
    results = {key.split("_|-")[1]: state for key, state in minion.call("state.high", states).items()}
    expected = {"test.echo": {"solo": "hello"}, "release": {"solo": 7}}
    assert results["get"]["changes"] == {"mine.get": expected}
    assert store.get("--prefix", minion.prefix, "-G", "role:web", "test.echo,release") == expected


def test_the_file_server_has_every_file_of_the_package():
    served = {path.resolve() for path in STATES.glob("_*/**/*.py")}
    assert served == set(SOURCE.rglob("*.py")) - {SOURCE / "saltext/consul_mine/__init__.py"}


@pytest.fixture
def installed(tmp_path):
    """What a sync would leave, without the time that it takes."""
    for kind in ("modules", "states", "utils"):
        shutil.copytree(STATES / f"_{kind}", tmp_path / "m/extmods" / kind)
    return {"extension_modules": str(tmp_path / "m/extmods")}


def test_what_needs_a_master_is_a_clear_error(solo, store, installed):
    minion = solo(**installed)
    minion.agent.wait_until_published()
    states = in_order(
        ("mine.get", {"tgt": "colour:blue", "fun": "test.ping", "tgt_type": "pillar"}),
        ("mine.send", {"name": "secret", "mine_function": "test.echo", "text": "hidden", "allow_tgt": "*"}),
        ("mine.get", {"tgt": "*", "fun": "secret"}),
    )
    said = failure(minion.salt_call("state.high", states))
    assert said.count('this minion has no master\\n"') == said.count('"result": false') == 3
    assert not any(b"hidden" in entry["Value"] for entry in store.consul.entries(minion.prefix).values())


def test_a_held_back_host_appears_with_the_minions_grains_and_no_secrets(solo, store, installed, tmp_path):
    (tmp_path / "ssh_host_ed25519_key").write_text("-----BEGIN OPENSSH PRIVATE KEY-----\nhidden\n")
    (tmp_path / "ssh_host_ed25519_key.pub").write_text("ssh-ed25519 AAAA\n")
    minion = solo(
        agent={"require_grains": ["role"], "secret_grains": ["db_*"]},
        grains={"role": "web", "db_login": "hidden"},
        mine_functions={
            "alias": [{"mine_function": "grains.item"}, "role"],
            "keys": {"mine_function": "ssh.host_keys", "keydir": str(tmp_path)},
        },
        **installed,
    )
    wait_for(lambda: "role" in minion.agent.ask("status").stdout, PATIENCE, "the agent to be held back")
    assert store.hosts("--prefix", minion.prefix) == []
    assert minion.call("mine.update") is True
    assert store.get("--prefix", minion.prefix, "-G", "role:web", "alias,keys") == {
        "alias": {"solo": {"role": "web"}},
        "keys": {"solo": {"ed25519.pub": "ssh-ed25519 AAAA"}},
    }
    assert not any(b"hidden" in entry["Value"] for entry in store.consul.entries(minion.prefix).values())


@pytest.mark.only_salt("3008")
def test_a_value_that_would_show_a_secret_grain_fails(solo, store, installed):
    minion = solo(agent={"secret_grains": ["db_*"]}, grains={"db_login": "hidden"}, **installed)
    minion.agent.wait_until_published()
    said = failure(minion.salt_call("mine.send", "grains.item", "id", "db_login"))
    assert "add '!grains.item' to consul_mine:master_only" in said
    assert not any(b"hidden" in entry["Value"] for entry in store.consul.entries(minion.prefix).values())


@pytest.mark.only_salt("3008")
def test_a_secret_fails_and_names_the_line_that_publishes_it(solo, store, installed):
    minion = solo(
        mine_functions={"join_token": {"mine_function": "test.echo", "text": "hidden"}}, **installed
    )
    minion.agent.wait_until_published()
    assert "add '!join_token' to consul_mine:master_only" in failure(minion.salt_call("mine.update"))
    assert not any(b"hidden" in entry["Value"] for entry in store.consul.entries(minion.prefix).values())
    pillar(minion, "consul_mine: {master_only: ['!join_token']}")
    assert minion.call("mine.update") is True
    assert store.get("--prefix", minion.prefix, "solo", "join_token") == {"solo": "hidden"}


def test_populate_publishes_values_as_pillar_has_them(solo, store, installed):
    minion = solo(roots=[STATES], **installed)
    minion.agent.wait_until_published()
    value = "{z: 1.0e-7, big: 1.0e+22, 443: ['1e-7', é, null, {}]}"
    pillar(minion, f"consul_mine: {{present: {{limits: {{value: {value}}}, csrf_token: {{value: open}} }} }}")
    minion.call("state.apply", "consul_mine.populate")
    got = store.get("--prefix", minion.prefix, "solo", "limits,csrf_token")
    assert list(got["limits"]["solo"].items()) == [
        ("z", 1e-7),
        ("big", 1e22),
        ("443", ["1e-7", "é", None, {}]),
    ]
    assert got["csrf_token"] == {"solo": "open"}


def pillar(minion, text):
    (minion.folder / "p").mkdir()
    (minion.folder / "p/top.sls").write_text("base: {solo: [solo]}")
    (minion.folder / "p/solo.sls").write_text(f"#!yaml\n{text}")
