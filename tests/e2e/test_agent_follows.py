"""What is published follows the minion's files, its reports and the machine."""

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


def write_config(agent, **options):
    (agent.salt_dir / "minion").write_text(json.dumps(options))


def grain(mine, agent, name):
    return mine.grains(agent.id, name).get(agent.id, {}).get(name)


def check(agent, *flags):
    return agent.ask("check", "--config", agent.config_file, *flags)


def test_an_edit_stands_against_a_minion_that_has_not_read_it(mine):
    agent = mine.agent("edited")
    write_config(agent, grains={"role": "web", "rack": 1}, mine_functions={"old": command("echo 1")})
    old = {"function": "cmd.run", "args": ["echo 1"], "value": "from salt"}

    def update():
        """As a minion that started with this test would."""
        grains = {"role": "web", "rack": 1, "custom": 1, "pid": os.getpid()}
        assert report(agent, complete=True, grains=grains, functions={"old": old}).returncode == 0

    def view():
        grains = mine.grains("edited")["edited"]
        return [grains.get(name) for name in ("role", "rack", "custom")], mine.get("edited", "old,new")

    update()
    assert view() == (["web", 1, 1], {"old": {"edited": "from salt"}})
    write_config(agent, grains={"role": "db"}, mine_functions={"new": command("echo 2")})
    expected = (["db", None, 1], {"new": {"edited": "2"}})
    wait_for(lambda: view() == expected, PATIENCE)
    update()
    assert view() == expected
    agent.stop(signal.SIGUSR2)
    agent.start().wait_until_published()
    update()
    assert view() == expected

    runs = status(agent)["runs"]
    assert (list(runs), runs["new"]["source"]) == (["new"], "minion_config")
    assert runs["new"]["last_run"] >= runs["new"]["last_change"] > 0
    assert "old as it was before an edit" in agent.ask("status").stdout
    sources = json.loads(check(agent, "--sources").stdout)["sources"]["grains"]
    assert [sources[name] for name in ("role", "custom", "kernel")] == [
        "minion_config",
        "minion_report",
        "native",
    ]


def test_a_changed_call_that_fails_does_not_serve_the_old_calls_value(mine):
    agent = mine.agent("recalled")
    assert "recalled" in mine.get("recalled", "network.ip_addrs")
    stray = {"kwargs": {"cidr": "10.0.0.0/8", "stray": 1}}
    assert report(agent, complete=True, functions={"network.ip_addrs": stray}).returncode == 1
    assert mine.get("recalled", "network.ip_addrs") == {}


def test_salt_calls_run_one_at_a_time_and_only_while_the_mine_is_enabled(mine, tmp_path):
    calls, salt_call = tmp_path / "calls", tmp_path / "salt-call"
    salt_call.write_text(
        f"#!/bin/sh\necho begin >> {calls}; sleep 0.3; echo end >> {calls}; echo '{{\"local\": 1}}'\n"
    )
    salt_call.chmod(0o755)
    calls.touch()
    agent = mine.agent("salted", salt_call=str(salt_call))
    functions = {"pkg.list_pkgs": [], "status.uptime": [], "test.version": []}
    write_config(agent, mine_interval=0.02, mine_functions=functions)
    wait_for(
        lambda: calls.read_text().count("end") >= 6, PATIENCE, "a second round, at the minion's interval"
    )
    assert all(first != second for first, second in pairwise(calls.read_text().split()))
    write_config(agent, mine_enabled=False, mine_functions=functions)
    wait_for(lambda: status(agent)["functions"] == {}, PATIENCE)


def test_a_report_that_finds_no_agent_waits_for_the_next_one(mine):
    agent = mine.agent("late", public_grains=["num_tokens"])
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


def test_the_default_for_docker_ps_covers_what_salt_sends_and_not_the_command(mine):
    agent = mine.agent("whale")
    assert report(agent, functions={"docker.ps": {"value": "hush"}}).returncode == 0
    assert status(agent)["functions"]["docker.ps"] == "restricted"
    assert agent.ask("send", "docker.ps", "1").returncode == 0
    agent.stop()
    agent.start().wait_until_published()
    assert mine.get("whale", "docker.ps") == {"whale": 1}
    write_config(agent, consul_mine={"master_only": ["docker.*"]})
    assert agent.ask("send", "docker.ps", "2").returncode == 2
    assert status(agent)["functions"]["docker.ps"] == "restricted"


def test_a_broken_or_blocking_file_keeps_its_last_good_contents_across_a_restart(mine):
    agent = mine.agent("broken")
    write_config(agent, grains={"role": "web"})
    (agent.salt_dir / "grains").write_text("rack: 7")
    wait_for(lambda: (grain(mine, agent, "role"), grain(mine, agent, "rack")) == ("web", 7), PATIENCE)
    (agent.salt_dir / "minion").write_text("grains: [")
    os.mkfifo(agent.salt_dir / "pipe")
    (agent.salt_dir / "pipe").replace(agent.salt_dir / "grains")
    for _ in ("running", "restarted"):
        wait_for(lambda: len(status(agent).get("problems", [])) == 2 and status(agent)["published"], PATIENCE)
        assert "would block" in agent.ask("status").stdout
        assert (grain(mine, agent, "role"), grain(mine, agent, "rack")) == ("web", 7)
        assert agent.stop() == 0
        agent.start()
    write_config(agent, grains={"role": "db"})
    (agent.salt_dir / "grains").unlink()
    agent.wait_until_published()
    assert (grain(mine, agent, "role"), grain(mine, agent, "rack")) == ("db", None)


def test_the_grains_file_is_read_as_the_minion_reads_it(mine):
    agent = mine.agent("typed")
    (agent.salt_dir / "grains").write_text("role: web\nrack: 010\nrole: db\n")
    assert agent.ask("update").returncode == 0
    assert (grain(mine, agent, "role"), grain(mine, agent, "rack")) == ("db", 10)
    assert all("grains:3" in said for said in (agent.ask("status").stdout, agent.log, check(agent).stderr))
    assert report(agent, grains={"role": "db", "rack": 8}).returncode == 0
    assert grain(mine, agent, "rack") == 8


def test_the_id_follows_the_minion_but_not_into_sdb(mine):
    agent = mine.agent("unnamed", wait=False, id=None)
    (agent.salt_dir / "minion_id").write_text("cached\n")
    wait_for(lambda: mine.hosts("cached"), PATIENCE)
    write_config(agent, id="sdb://env/HOST_ID")
    wait_for(lambda: "sdb address" in agent.ask("status").stdout, PATIENCE)
    assert (mine.hosts("cached"), check(agent).returncode) == (["cached"], 2)
    agent.stop()
    agent.start()
    wait_for(lambda: mine.hosts("cached"), PATIENCE, "a restart to keep the last good id")


def test_a_reboot_ends_what_the_minion_said_of_the_kernel(mine, tmp_path):
    agent = mine.agent("rebooted")
    report(agent, grains={"kernelrelease": "old", "custom": 1})
    assert grain(mine, agent, "kernelrelease") == "old"
    agent.stop()
    (tmp_path / "boot_id").write_text("another\n")
    agent.command[:0] = in_namespaces(
        f"mount --bind {tmp_path}/boot_id /proc/sys/kernel/random/boot_id", "--mount"
    )
    agent.start().wait_until_published()
    assert (grain(mine, agent, "kernelrelease"), grain(mine, agent, "custom")) == (os.uname().release, 1)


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


def test_hundreds_of_commands_share_few_descriptors(mine):
    functions = {f"c{number}": command("sleep 0.1") for number in range(400)}
    agent = mine.agent("busy", wait=False, wrapper=["prlimit", "--nofile=256"], mine_functions=functions)
    agent.wait_until_published(timeout=120)
    assert "failed" not in agent.log
    agent.stop()
