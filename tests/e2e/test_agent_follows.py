"""What is published follows the grains file, the minion's reports and the machine."""

import json
import os
import signal
import sys
from itertools import pairwise

import pytest

from harness import Mine, run, wait_for
from harness.agents import command, in_namespaces, report, status

PATIENCE = 40


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    """One Consul for the whole module. Each test has ids of its own."""
    folder = tmp_path_factory.mktemp("mine")
    with Mine(folder, addresses={"http": f"127.0.0.1 unix://{folder}/s"}) as started:
        # For an agent in a network namespace of its own.
        started.by_socket = started.env(CONSUL_HTTP_ADDR=f"unix://{folder}/s")
        yield started


def grain(mine, agent, name):
    return mine.grains(agent.id, name).get(agent.id, {}).get(name)


def test_a_changed_call_that_fails_does_not_serve_the_old_calls_value(mine):
    agent = mine.agent("recalled")
    assert "recalled" in mine.get("recalled", "network.ip_addrs")
    stray = {"kwargs": {"cidr": "10.0.0.0/8", "stray": 1}}
    assert report(agent, complete=True, functions={"network.ip_addrs": stray}).returncode == 1
    assert mine.get("recalled", "network.ip_addrs") == {}


def test_salt_calls_run_one_at_a_time(mine, tmp_path):
    calls, salt_call = tmp_path / "calls", tmp_path / "salt-call"
    salt_call.write_text(
        f"#!/bin/sh\necho begin >> {calls}; sleep 0.3; echo end >> {calls}; echo '{{\"local\": 1}}'\n"
    )
    salt_call.chmod(0o755)
    calls.touch()
    functions = {"pkg.list_pkgs": [], "status.uptime": [], "test.version": []}
    agent = mine.agent("salted", salt_call=str(salt_call), interval="1s", mine_functions=functions)
    wait_for(lambda: calls.read_text().count("end") >= 6, PATIENCE, "a second round")
    assert all(first != second for first, second in pairwise(calls.read_text().split()))
    agent.stop()


def test_a_report_that_finds_no_agent_waits_for_the_next_one(mine):
    agent = mine.agent("late", public_grains=["custom", "num_tokens"])
    agent.stop()
    functions = {"from_pillar": {"value": 1}, "join_key": {"value": "hush"}}
    grains = {"custom": 1, "num_tokens": 16, "api_token": "hush"}
    done = report(agent, complete=True, grains=grains, functions=functions, master_only=["*_key"])
    assert (done.returncode, "waits" in done.stderr) == (3, True)
    assert "hush" not in (agent.state_dir / "waiting.json").read_text()
    agent.start().wait_until_published()
    assert mine.get("-C", "G@custom:1 and G@num_tokens:16", "from_pillar") == {"late": 1}
    now = status(agent)
    assert (now["withheld_grains"], now["functions"]["join_key"]) == (["api_token"], "restricted")
    wait_for(lambda: not (agent.state_dir / "waiting.json").exists())


def test_a_grain_that_an_upgrade_made_private_is_only_a_notice(mine):
    agent = mine.agent("upgraded")
    agent.stop()
    file = agent.state_dir / "state.json"
    old = {"sent": {}, "minion_functions": {}, "retired_defaults": [], "minion_grains": {"kernelparams": []}}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 1, "content": old}))
    agent.start().wait_until_published()
    wait_for(lambda: agent.ask("status").returncode == 0)
    assert "notice: since the upgrade it no longer publishes the grains kernelparams" in (
        agent.ask("status").stdout
    )


def test_the_default_for_docker_ps_covers_what_salt_sends_and_not_the_command(mine):
    agent = mine.agent("whale")
    assert report(agent, functions={"docker.ps": {"value": "hush"}}).returncode == 0
    assert status(agent)["functions"]["docker.ps"] == "restricted"
    assert agent.ask("send", "docker.ps", "1").returncode == 0
    agent.stop()
    agent.start().wait_until_published()
    assert mine.get("whale", "docker.ps") == {"whale": 1}
    assert report(agent, master_only=["docker.*"]).returncode == 0
    assert agent.ask("send", "docker.ps", "2").returncode == 2
    assert status(agent)["functions"]["docker.ps"] == "restricted"


@pytest.mark.parametrize("cause", ["grains:", "would block"])
def test_a_broken_or_blocking_grains_file_keeps_its_last_good_contents_across_a_restart(
    mine, tmp_path, cause
):
    file, new = tmp_path / "grains", tmp_path / "new"
    file.write_text("rack: 7")
    agent = mine.agent(f"broken-{cause[0]}", grains_file=str(file))
    os.mkfifo(new) if cause == "would block" else new.write_text("rack: [")
    new.replace(file)
    for _ in ("running", "restarted"):
        wait_for(lambda: cause in agent.ask("status").stdout and status(agent)["published"], PATIENCE)
        assert grain(mine, agent, "rack") == 7
        assert agent.stop() == 0
        agent.start()
    new.write_text("rack: 8")
    new.replace(file)
    wait_for(lambda: grain(mine, agent, "rack") == 8, PATIENCE)
    agent.wait_until_published()


def test_a_reboot_ends_what_the_minion_said_of_the_kernel(mine, tmp_path):
    agent = mine.agent("rebooted")
    report(agent, grains={"kernelrelease": "old", "rack": 1})
    assert grain(mine, agent, "kernelrelease") == "old"
    agent.stop()
    (tmp_path / "boot_id").write_text("another\n")
    agent.command[:0] = in_namespaces(
        f"mount --bind {tmp_path}/boot_id /proc/sys/kernel/random/boot_id", "--mount"
    )
    agent.start().wait_until_published()
    assert (grain(mine, agent, "kernelrelease"), grain(mine, agent, "rack")) == (os.uname().release, 1)


HOLD_PORT_53 = (
    "import os, socket, sys; silent = socket.socket(type=socket.SOCK_DGRAM); silent.bind(('127.0.0.1', 53));"
    "silent.set_inheritable(True); os.execv(sys.argv[1], sys.argv[1:])"
)


def test_a_restart_under_a_silent_resolver_keeps_the_names_and_does_not_wait(mine, tmp_path):
    files = {
        "hosts": "127.0.1.1 quiet.example.com quiet\n",
        "resolv.conf": "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n",
        "nsswitch.conf": "hosts: files dns\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    script = "; ".join(f"mount --bind {tmp_path}/{name} /etc/{name}" for name in files)
    wrapper = in_namespaces(f"{script}; hostname quiet; ip link set lo up", "--mount", "--uts", "--net")
    agent = mine.agent(
        "quiet.example.com",
        env=mine.by_socket,
        wrapper=[*wrapper, sys.executable, "-c", HOLD_PORT_53],
        id=None,
        mine_functions={"test.ping": []},
    )
    (tmp_path / "hosts").write_text("")
    agent.stop(signal.SIGUSR2)
    agent.start().wait_until_published()
    assert grain(mine, agent, "domain") == "example.com"

    # A resolver that fails at once is heard out, and changes nothing either.
    agent.stop(signal.SIGUSR2)
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.2\n")
    agent.start().wait_until_published()
    assert grain(mine, agent, "domain") == "example.com"


def test_ignored_interfaces_change_nothing(mine):
    agent = mine.agent(
        "docker",
        env=mine.by_socket,
        wrapper=in_namespaces("true", "--net"),
        ignore_interfaces=["veth*"],
        mine_functions={"network.ip_addrs": [], "network.interfaces": []},
    )

    def own_keys():
        return {key: entry for key, entry in mine.consul.entries().items() if key.endswith("/docker")}

    before = own_keys()
    script = "ip link add veth0 type veth peer veth1 && ip address add 198.51.100.7/24 dev veth0"
    inside = ["nsenter", "--target", agent.process.pid, "--user", "--net", "--preserve-credentials"]
    assert run(*inside, "sh", "-c", script).returncode == 0
    assert (agent.ask("update").returncode, own_keys()) == (0, before)


def test_the_address_of_the_default_route_comes_before_that_of_docker0(mine):
    script = """ip link add docker0 type veth peer eth0
        ip address add 172.17.0.1/16 dev docker0; ip link set docker0 up
        ip address add 198.51.100.7/24 dev eth0; ip link set eth0 up
        ip route add default via 198.51.100.1"""
    mine.agent("routed", env=mine.by_socket, wrapper=in_namespaces(script, "--net"))
    assert mine.get("routed", "network.ip_addrs") == {"routed": ["198.51.100.7", "172.17.0.1"]}
    ask = ["get", "routed", "network.ip_addrs", "--out"]
    assert '"ansible_host": "198.51.100.7"' in mine.query(*ask, "ansible").stdout
    assert '"198.51.100.7:9100"' in mine.query(*ask, "prometheus", "--port", "9100").stdout


def test_hundreds_of_commands_share_few_descriptors(mine):
    functions = {f"c{number}": command("sleep 0.1") for number in range(400)}
    agent = mine.agent("busy", wait=False, wrapper=["prlimit", "--nofile=256"], mine_functions=functions)
    agent.wait_until_published(timeout=120)
    assert "failed" not in agent.log
    agent.stop()
