"""The packages and the unit under real systemd. Each test starts from a host of a known state."""

import json
from contextlib import contextmanager

import pytest

from cluster.docker import docker
from cluster.systemd_host import UNIT, SystemdHost
from harness import holds_for, wait_for

KEEPER = "consul-mine-keeper.service"
CONFIG = "/etc/consul-mine/agent.yaml"
AGENT = {"id": "box", "grains": {"role": "web"}, "mine_functions": {"test.ping": []}, "timeout": "2m"}


@pytest.fixture(scope="module")
def machine():
    with SystemdHost() as booted:
        booted.write("/etc/salt/minion", "enable_fqdns_grains: false\nfile_roots: {base: [/opt/states]}\n")
        yield booted


@pytest.fixture
def bare(machine):
    """A host with a Consul, and nothing of ours."""
    machine.start_consul()
    machine.run("dpkg", "--purge", "consul-mine")
    machine.run("rpm", "--nodeps", "--erase", "consul-mine", check=False)
    machine.run("rm", "-rf", "/etc/consul-mine", "/var/lib/consul-mine", f"/etc/systemd/system/{UNIT}")
    machine.run("rm", "-rf", f"/etc/systemd/system/{UNIT}.d")
    machine.run("systemctl", "daemon-reload")
    return machine


@pytest.fixture
def host(bare, package):
    """A host that publishes, from the .deb."""
    bare.write(CONFIG, json.dumps(AGENT))
    bare.run("dpkg", "--force-confold", "--install", bare.put(package("deb")))
    bare.wait_until_published()
    return bare


def apply_formula(host, deb, sls="consul_mine", **agent):
    """Returns the ids of the states that changed something."""
    pillar = {"consul_mine": {"package": {"source": host.put(deb)}, "agent": AGENT | agent}}
    states = host.salt("state.apply", sls, f"pillar={json.dumps(pillar)}")
    return {state["__id__"] for state in states.values() if state["changes"]}


@contextmanager
def minion_running_as(host, user):
    """Salt answers only a user who owns its folders."""
    folders = ["/etc/salt/pki", "/var/cache/salt", "/var/log/salt", "/var/run/salt"]
    host.run("mkdir", "-p", "/etc/salt/minion.d", *folders)
    host.run("chown", "-R", user, *folders)
    host.write("/etc/salt/minion.d/user.conf", f"user: {user}\n")
    try:
        yield
    finally:
        host.systemctl("stop")
        host.run("rm", "/etc/salt/minion.d/user.conf")
        host.run("chown", "-R", "root", *folders)


def test_the_formula_installs_and_starts_the_agent(bare, package):
    host = bare
    assert {"consul-mine-package", "consul-mine-config"} <= apply_formula(host, package("deb"))

    host.wait_until_published()
    assert json.loads(host.out("consul-mine", "get", "-G", "role:web", "test.ping")) == {"box": True}
    assert host.show("UnitFileState") == "enabled"
    assert host.out("stat", "--format=%a", "/var/lib/consul-mine") == "700"
    assert apply_formula(host, package("deb")) == set()


def test_the_formula_picks_the_hosts_package_from_a_folder_and_can_run_it_as_another_user(bare, package):
    deb = package("deb")
    bare.put(deb)
    bare.run("sh", "-c", f"cd /opt && sha256sum {deb.name} >SHA256SUMS")
    settings = {"package": {"folder": "/opt", "version": deb.name.split("_")[1].removesuffix("-1")}}
    pillar = json.dumps({"consul_mine": settings | {"agent": AGENT, "user": "nobody"}})

    first, second = (bare.salt("state.apply", "consul_mine", f"pillar={pillar}") for _ in range(2))

    assert "consul-mine-package" in {state["__id__"] for state in first.values() if state["changes"]}
    assert [state["__id__"] for state in second.values() if state["changes"]] == []
    with minion_running_as(bare, "nobody"):
        bare.wait_until_published()
        assert bare.out("ps", "-o", "user=", "-p", bare.show("MainPID")) == "nobody"
        assert json.loads(bare.out("consul-mine", "hosts", "-G", "username:nobody")) == ["box"]


def test_a_minion_with_no_settings_shares_its_role_and_no_secret(bare, package):
    bare.write("/etc/salt/grains", "role: web\ndb_pass: madeup\n")
    try:
        bare.run("dpkg", "--install", bare.put(package("deb")))
        bare.wait_until_published()
        found = json.loads(bare.out("consul-mine", "get", "-G", "role:web", "network.ip_addrs"))
        assert list(found) == ["box"]
        keys = bare.out("consul", "kv", "get", "-recurse", "mine/")
        assert "saltversion" in keys
        assert "madeup" not in keys + bare.out("journalctl", "--unit", UNIT)
    finally:
        bare.run("rm", "/etc/salt/grains")


def test_systemd_finds_no_fault_in_the_unit(host):
    done = host.run("systemd-analyze", "verify", "--man=no", UNIT, KEEPER)
    assert done.stdout + done.stderr == ""


def test_the_status_and_the_journal_say_what_is_published(host):
    wait_for(lambda: "box" in host.show("StatusText"), what="the status text", every=0.25)
    assert host.show("StatusText") in host.out("systemctl", "status", UNIT)

    lines = host.out("journalctl", "--identifier=consul-mine-agent", "--output=cat").splitlines()
    assert lines
    assert not [line for line in lines if line.startswith("<") or "\x1b" in line]


def test_the_sandbox_runs_commands_and_salt_and_shows_the_real_host(host, package):
    commands = {"mounts": "cat /proc/self/mountinfo", "user": "su -s /bin/sh -c whoami nobody"}
    functions = {name: [{"mine_function": "cmd.run"}, command] for name, command in commands.items()}
    functions |= {"test.ping": [], "disk.usage": [], "test.version": []}
    pid, placement = host.show("MainPID"), host.placement()

    apply_formula(host, package("deb"), mine_functions=functions, timeout="2m")

    published = wait_for(lambda: host.get("test.version"), 120, "salt-call's answer", every=0.5)
    assert published == {"box": host.salt("test.version")}
    for name, command in commands.items():
        assert host.get(name) == {"box": host.out("sh", "-c", command)}
    outside = json.loads(host.out("consul-mine-agent", "check"))
    assert host.get("disk.usage")["box"].keys() == outside["mine"]["disk.usage"].keys()
    assert json.loads(host.out("consul-mine", "grains", "box"))["box"] == outside["grains"]
    assert "Seccomp:\t2" in host.out("cat", f"/proc/{pid}/status")
    assert (host.show("MainPID"), host.placement()) == (pid, placement)


def test_a_reload_follows_the_config_and_outlives_a_broken_one(host):
    pid = host.show("MainPID")

    host.write(CONFIG, "no_such_key: 1\n")
    host.systemctl("reload")
    wait_for(lambda: "no_such_key" in host.show("StatusText"), what="the cause in the status", every=0.25)
    assert host.get("test.ping") == {"box": True}

    host.write(CONFIG, json.dumps(AGENT | {"mine_functions": {"network.get_hostname": []}}))
    host.systemctl("reload")
    wait_for(lambda: host.get("test.ping") == {}, what="the dropped function to go", every=0.25)
    wait_for(lambda: host.get("network.get_hostname") == {"box": "box"}, every=0.25)
    assert host.show("MainPID") == pid


def test_a_restart_leaves_no_gap(host, tmp_path):
    with host.replaced_with_no_gap(tmp_path):
        host.systemctl("restart")


def test_a_restart_leaves_no_gap_where_systemd_has_no_restart_signal(host, tmp_path):
    """As on RHEL 8, whose systemd ignores that line."""
    lines = host.out("cat", f"/usr/lib/systemd/system/{UNIT}").splitlines()
    kept = [line for line in lines if not line.startswith("RestartKillSignal=")]
    host.write(f"/etc/systemd/system/{UNIT}", "\n".join(kept))
    host.run("systemctl", "daemon-reload")
    assert host.show("RestartKillSignal") == "15"

    for verb in ("restart", "try-restart"):
        (tmp_path / verb).mkdir()
        with host.replaced_with_no_gap(tmp_path / verb):
            host.systemctl(verb)

    host.systemctl("stop")
    assert host.hosts() == []


def test_the_keeper_is_off_until_it_is_started_and_goes_with_the_package(host):
    state = ["systemctl", "show", "--value", "--property=ActiveState", "--property=UnitFileState", KEEPER]
    assert host.out(*state).split() == ["inactive", "disabled"]

    host.run("systemctl", "enable", "--now", KEEPER)
    holds_for(2, lambda: host.out(*state).split() == ["active", "enabled"], "the keeper runs", every=0.5)

    host.run("dpkg", "--remove", "consul-mine")
    assert not host.succeeds("pgrep", "--exact", "consul-mine")
    assert host.out("find", "/etc/systemd", "-name", KEEPER) == ""


def test_a_crash_leaves_no_gap(host, tmp_path):
    with host.replaced_with_no_gap(tmp_path):
        host.run("kill", "-KILL", host.show("MainPID"))


def test_the_watchdog_replaces_a_hung_agent_with_no_gap(host, tmp_path):
    with host.replaced_with_no_gap(tmp_path):
        host.run("kill", "-STOP", host.show("MainPID"))
    assert host.out("journalctl", "--unit", UNIT, "--output=cat").count("Watchdog timeout") == 1


def test_an_upgrade_leaves_no_gap_and_keeps_the_config(host, package, tmp_path):
    config, deb = host.out("cat", CONFIG), host.put(package("deb", 2))

    with host.replaced_with_no_gap(tmp_path):
        host.run("dpkg", "--install", deb)

    assert host.out("dpkg-query", "--show", "consul-mine").endswith("-2")
    assert host.out("readlink", f"/proc/{host.show('MainPID')}/exe") == "/usr/bin/consul-mine-agent"
    assert host.out("cat", CONFIG) == config


def test_a_stop_withdraws_at_once_and_an_upgrade_respects_it(host, package):
    host.systemctl("stop")
    assert host.hosts() == []
    assert host.show("Result") == "success"

    host.run("dpkg", "--install", host.put(package("deb", 3)))
    assert host.show("ActiveState") == "inactive"


def test_a_start_that_failed_is_tried_again(host):
    host.systemctl("stop")
    host.write(CONFIG, "ttl: never\n")
    assert not host.succeeds("systemctl", "start", UNIT)

    host.write(CONFIG, json.dumps(AGENT))
    host.wait_until_published()
    assert host.hosts() == ["box"]


def test_boot_does_not_wait_for_consul(host):
    host.write("/etc/consul-mine/agent.env", "CONSUL_MINE_PREFIX=from-the-environment\n")
    docker("restart", "--time=60", host.name)
    host.wait_for_boot()

    assert host.show("ActiveState") == "active"
    wait_for(lambda: "127.0.0.1:8500" in host.show("StatusText"), what="the cause in the status", every=0.25)

    host.start_consul()
    host.wait_until_published()
    assert json.loads(host.out("consul-mine", "hosts", "--prefix=from-the-environment")) == ["box"]


def test_removal_withdraws_and_a_new_install_starts_again(host, package):
    assert host.hosts() == ["box"]

    host.run("dpkg", "--remove", "consul-mine")
    assert host.hosts() == []
    assert host.out("find", "/etc/systemd", "-name", UNIT) == ""
    assert host.succeeds("test", "-e", CONFIG)

    host.run("dpkg", "--install", host.put(package("deb", 3)))
    host.wait_until_published()
    assert host.show("UnitFileState") == "enabled"

    host.run("dpkg", "--purge", "consul-mine")
    assert host.hosts() == []
    assert host.out("find", "/etc", "/usr", "/var/lib", "-name", "*consul-mine*") == ""


def test_the_rpm_installs_upgrades_and_goes(bare, package, tmp_path):
    host = bare
    # Debian's rpm knows of no installed package, so it cannot check dependencies.
    rpm = ["rpm", "--nodeps"]
    host.run(*rpm, "--install", host.put(package("rpm")))
    host.wait_until_published()
    assert host.hosts() == ["box"]
    assert host.show("UnitFileState") == "enabled"

    host.write(CONFIG, json.dumps(AGENT))
    with host.replaced_with_no_gap(tmp_path):
        host.run(*rpm, "--upgrade", host.put(package("rpm", 2)))
    assert json.loads(host.out("cat", CONFIG)) == AGENT

    host.run(*rpm, "--erase", "consul-mine")
    assert host.hosts() == []
    assert host.out("find", "/etc/systemd", "/usr/lib/systemd", "-name", UNIT) == ""
