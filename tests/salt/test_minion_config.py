"""What a minion's config and pillar say, as the extension and the agent read it."""

import shutil
import signal

import pytest

from harness import clean_env, wait_for
from harness.agents import command, status

from .minion_host import SYNCED_GRAINS, grain_module
from .rig import ADDRESSES, PATIENCE, STATES, Masterless, Named, failure, in_order, outcomes
from .sandbox import Sandbox, needs_root

SECRET = "not-for-consul"


@pytest.mark.only_salt("3008")
def test_a_minion_with_no_extension_and_no_settings_is_found_by_its_role(host):
    host.write({"grains": "role: web"})
    found = host.start().get("-G", "role:web", "network.ip_addrs")
    assert sorted(found["web1"]) == sorted(host.ask_salt("network.ip_addrs"))


@pytest.mark.only_salt("3006")
def test_the_agent_makes_only_the_calls_that_show_nothing_private(host, tmp_path):
    (tmp_path / "file").write_text("untouched")
    waiting = {
        "arrow": command(f"echo a -> {tmp_path}/file"),
        "file.read": [str(tmp_path / "file")],
        "grains.item": ["fqdn_ip4"],
        "test.version": [],
    }
    loopback = [{"mine_function": "network.ip_addrs"}, "lo", {"include_loopback": True}]
    functions = {**waiting, "loopback": loopback}
    host.write({"minion.d/mine.conf": {"mine_functions": functions, "mine_interval": 0.01}})
    host.start()
    assert host.agent.ask("update").returncode == 0

    published = host.get("*", ",".join([*functions, "test.ping", "network.ip_addrs"]))
    assert published == {"loopback": {"web1": host.ask_salt("network.ip_addrs", "lo", True)}}
    assert (tmp_path / "file").read_text() == "untouched"
    assert status(host.agent)["waiting_for_report"] == sorted(waiting)
    assert "mirror" in host.agent.ask("status").stdout

    host.write({"minion.d/off.conf": "mine_enabled: false"})
    wait_for(lambda: status(host.agent)["functions"] == {}, PATIENCE, every=0.25)


@needs_root
def test_the_agent_has_no_more_rights_than_the_minion(host, version):
    closed = host.folder / "closed"
    closed.write_text(SECRET)
    closed.chmod(0o600)
    host.folder.chmod(0o755)
    peek = grain_module(f"{{'role': str(os.geteuid()), 'tier': os.access('{closed}', os.R_OK)}}")
    config = {"user": "salt", "mine_functions": {"file.read": [str(closed)]}}
    host.write({"minion.d/user.conf": config, f"{SYNCED_GRAINS}/peek.py": peek})
    with Sandbox(host.folder, version) as sandbox:
        sandbox.run("chown", "-R", "salt:", host.minion.folder, host.folder / "calls")
        host.agent.command[:0] = sandbox.enter
        assert host.start().matches(f"G@role:{sandbox.run('id', '-u', 'salt').strip()} and G@tier:False")
        assert host.get("*", "file.read") == {}


@pytest.mark.only_salt("3006")
def test_remember_comes_from_the_minions_config_unless_the_agents_says_otherwise(host):
    host.write({"minion.d/mine.conf": "consul_mine: {remember: true}"})
    assert status(host.start().agent)["remember"]
    host.configure(remember=False)
    host.agent.signal(signal.SIGHUP)
    wait_for(lambda: not status(host.agent)["remember"], PATIENCE)


@pytest.mark.only_salt("3008")
def test_a_function_of_the_agents_config_goes_through_salt_call_and_the_real_master(cluster):
    cluster.use()
    minion = cluster.minions["web2"]
    # Only the master knows the pillar.
    functions = {"colour": {"mine_function": "config.get", "key": "colour"}}
    salt = {"salt_config_dir": str(minion.folder), "salt_call": str(minion.bin / "salt-call")}
    agent = cluster.mine.agent("web2", False, prefix="own", timeout="2m", mine_functions=functions, **salt)
    try:
        agent.wait_until_published(PATIENCE)
        assert cluster.mine.get("--prefix", "own", "web2", "colour") == {"web2": "green"}
    finally:
        agent.stop()


@pytest.mark.only_salt("3006")
def test_aliases_lists_of_mappings_and_master_only(cluster):
    functions = [
        {"greeting": {"mine_function": "test.echo", "text": "hello"}},
        {"join_token": {"mine_function": "test.echo", "text": SECRET}},
    ]
    cluster.use(options={"master_only": ["*_token"]}, mine_functions=functions)
    try:
        assert cluster.each(
            ("mine.send", "greeting"),
            ("mine.get", "web1", "greeting, addresses", Named(wait="1m30s")),
            ("mine.update",),
            ("mine.get", "web1", "join_token"),
        ) == [
            True,
            {"greeting": {"web1": "hello"}, "addresses": {"web1": ADDRESSES["web1"]}},
            True,
            {"web1": SECRET},
        ]
        entries = cluster.mine.consul.entries()
        assert "mine/restricted/join_token/web1" in entries
        assert not any(SECRET.encode() in entry["Value"] for entry in entries.values())
        assert SECRET not in "".join(cluster.recorded("imports"))
    finally:
        cluster.use()
        cluster.call("mine.update", clear=True)


def test_stock_mode_needs_nothing_but_its_own_file(version, tmp_path):
    shutil.copytree(STATES / "_modules", tmp_path / "m/extmods/modules")
    config = {"extension_modules": str(tmp_path / "m/extmods"), "mine_functions": {"test.true": []}}
    minion = Masterless(version, tmp_path / "m", clean_env(), [tmp_path], **config)
    states = in_order(
        ("mine.send", {"name": "test.echo", "text": "sent"}),
        ("mine.get", {"tgt": "*", "fun": "test.echo", "expr_form": "glob"}),
    )
    assert outcomes(minion.call("state.high", states))["1"] == (True, {"mine.get": {"solo": "sent"}})
    with minion.configured(consul_mine={"mode": "consul"}):
        assert "It comes with saltutil.sync_all" in failure(minion.salt_call("mine.get", "*", "test.echo"))
