"""An agent in trouble: a log that nobody reads, a stuck loop, too many names, a lost state directory."""

import ctypes
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from harness import Mine, wait_for
from harness.agents import command, descendants, in_namespaces, report, status

PATIENCE = 40
PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
WAIT_FOR_THREADS = 0x40000000


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    """One Consul for the whole module. Each test has ids of its own."""
    with Mine(tmp_path_factory.mktemp("mine"), acl=True) as started:
        yield started


@pytest.fixture
def grains_file(tmp_path):
    (tmp_path / "grains").write_text("role: first")
    return tmp_path / "grains"


def own_sessions(mine, agent):
    return {
        key for key, session in mine.consul.sessions().items() if session["Name"].endswith(f"/{agent.id}")
    }


@contextmanager
def frozen(agent, thread_name):
    """Stop one thread of our own child, as a debugger would."""
    tasks = sorted(
        Path(f"/proc/{agent.process.pid}/task").iterdir(),
        key=lambda task: task.name != str(agent.process.pid),
    )
    thread = next(int(task.name) for task in tasks if (task / "comm").read_text().startswith(thread_name))
    ptrace = ctypes.CDLL(None).ptrace
    assert ptrace(PTRACE_SEIZE, thread, None, None) == ptrace(PTRACE_INTERRUPT, thread, None, None) == 0
    os.waitpid(thread, WAIT_FOR_THREADS)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH, thread, None, None)


def test_a_log_that_nobody_reads_holds_nothing_up(mine, grains_file):
    agent = mine.agent("unread", grains_file=str(grains_file))
    agent.stop()
    unread, full = os.pipe()
    os.set_blocking(full, False)
    with suppress(BlockingIOError):
        while True:
            os.write(full, b"x" * 4096)
    os.set_blocking(full, True)
    # This variable draws a warning at the very start.
    agent.process = subprocess.Popen(agent.command, env={**agent.env, "CONSUL_NAMESPACE": "x"}, stderr=full)
    agent.wait_until_published()
    grains_file.write_text("role: edited")
    wait_for(lambda: mine.hosts("-G", "role:edited"), PATIENCE)
    assert "CONSUL_NAMESPACE is ignored" in agent.ask("status").stdout
    assert (agent.stop(), mine.hosts("unread")) == (0, [])
    os.close(unread)
    os.close(full)


def test_a_stuck_loop_or_a_deleted_token_ends_the_publication(mine):
    token = mine.consul.new_token(
        'key_prefix "" { policy = "write" }\nsession_prefix "" { policy = "write" }'
    )
    revoked, stuck = mine.agent("revoked", env=mine.env(CONSUL_HTTP_TOKEN=token)), mine.agent("stuck")
    for listed in mine.consul.call("GET", "acl/tokens"):
        if mine.consul.call("GET", f"acl/token/{listed['AccessorID']}")["SecretID"] == token:
            mine.consul.call("DELETE", f"acl/token/{listed['AccessorID']}")
    with frozen(stuck, "consul-mine"):
        wait_for(lambda: not mine.hosts("stuck"), 60, "the stuck agent to expire", every=0.5)
    wait_for(lambda: status(revoked)["published"] is False, PATIENCE)
    stuck.wait_until_published()

    with frozen(stuck, "consul-mine"):
        stuck.signal(signal.SIGTERM)
        assert stuck.process.wait(timeout=20) == 0
    assert mine.hosts("stuck") == []


def test_a_stuck_publisher_starves_the_watchdog_and_does_not_outlast_sigterm(mine, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        env = mine.env(NOTIFY_SOCKET=tmp_path / "notify", WATCHDOG_USEC=3_000_000)
        agent = mine.agent(
            "starved", env=env, wait=False, wrapper=["sh", "-c", 'WATCHDOG_PID=$$ exec "$@"', "sh"]
        )

        def is_fed(within):
            systemd.settimeout(within)
            with suppress(TimeoutError):
                while b"WATCHDOG=1" not in systemd.recv(4096):
                    pass
                return True
            return False

        assert is_fed(PATIENCE)
        agent.wait_until_published()
        with frozen(agent, "publisher"):
            wait_for(lambda: not is_fed(3), PATIENCE, "the watchdog to go unfed")
            assert status(agent)["id"] == "starved"
            agent.signal(signal.SIGTERM)
            wait_for(lambda: not (agent.state_dir / "agent.sock").exists(), 20, "the agent to end")
            # The kernel keeps a traced thread until its tracer has heard of its end.
            tasks = Path(f"/proc/{agent.process.pid}/task").iterdir()
            for task in [task for task in tasks if task.name != str(agent.process.pid)]:
                with suppress(ChildProcessError):
                    os.waitpid(int(task.name), WAIT_FOR_THREADS)
        assert agent.process.wait(timeout=20) == 0


def test_a_name_past_the_limit_is_refused_and_all_else_goes_on(mine):
    agent = mine.agent("crowded")
    done = report(agent, "--timeout", "2m", functions={f"n{number}": {"value": 1} for number in range(1005)})
    assert (done.returncode, done.stderr.count("over the limit of 1000")) == (2, 7)
    done = agent.ask("send", "more", "1")
    assert (done.returncode, "more was refused" in done.stderr) == (2, True)
    assert agent.ask("send", "n0", "2", "--timeout", "1m").returncode == 0
    assert mine.get("crowded", "n0") == {"crowded": 2}
    agent.stop()


@pytest.mark.parametrize(
    "document",
    [
        pytest.param(lambda: {"functions": {"large": {"value": [0] * 4_700_000}}}, id="value"),
        pytest.param(lambda: {"grains": {"large": [0] * 4_700_000}}, id="grain"),
        pytest.param(lambda: {"functions": {f"n{n}": {"value": 0} for n in range(550_000)}}, id="names"),
    ],
)
def test_a_refused_import_of_14_mb_leaves_the_agent_at_its_idle_size(mine, document, request):
    def own_megabytes():
        about = Path(f"/proc/{agent.process.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s*(\d+)", about)[1]) / 1024

    agent = mine.agent(f"large-{request.node.callspec.id}")
    idle = own_megabytes()
    done = report(agent, "--timeout", "2m", **document())
    assert (done.returncode, "limit" in done.stderr) == (2, True), done.stderr[:500]
    wait_for(lambda: own_megabytes() < idle + 3, PATIENCE, f"a return to {idle} MB")
    agent.stop()


def test_a_removed_state_directory_is_written_again(mine):
    agent = mine.agent("removed")
    agent.ask("send", "release", "1")
    shutil.rmtree(agent.state_dir.rename(agent.folder / "gone"))
    agent.wait_until_published()
    sessions = own_sessions(mine, agent)
    assert sessions
    agent.kill()
    agent.start().wait_until_published()
    assert (mine.get("removed", "release"), own_sessions(mine, agent)) == ({"removed": 1}, sessions)


def test_a_mistyped_id_costs_no_sent_value(mine):
    agent = mine.agent("right")
    agent.ask("send", "release", "1")
    for typed, values in [("rihgt", {}), ("right", {"right": 1})]:
        agent.configure(id=typed)
        agent.signal(signal.SIGHUP)
        wait_for(lambda typed=typed: mine.hosts("ri*") == [typed], PATIENCE)
        assert mine.get("ri*", "release") == values


def test_a_read_only_state_directory_publishes_and_refuses_send(mine, grains_file):
    agent = mine.agent("readonly", grains_file=str(grains_file))
    agent.ask("send", "release", "1")
    agent.stop()
    folder = agent.state_dir
    agent.command[:0] = in_namespaces(
        f"mount --bind {folder} {folder}; mount -o remount,ro,bind {folder}", "--mount"
    )
    agent.start().wait_until_published()
    done = agent.ask("send", "release", "2")
    assert (done.returncode, "Read-only" in done.stderr) == (2, True)
    grains_file.write_text("role: followed")
    wait_for(lambda: mine.get("-G", "role:followed", "release") == {"readonly": 1}, PATIENCE)
    assert "state directory cannot be written" in agent.ask("status").stdout


def test_reloads_that_flip_the_ttl_need_no_disk_and_keep_the_host(mine):
    agent = mine.agent("flipped")
    (agent.state_dir / "session.json").unlink()
    with suppress(FileExistsError):
        (agent.state_dir / "session.json").mkdir()
    config = json.loads(agent.config_file.read_text())
    for ttl in [*["11s", "12s"] * 150, "13s"]:
        (agent.folder / "next").write_text(json.dumps({**config, "ttl": ttl}))
        (agent.folder / "next").replace(agent.config_file)
        agent.signal(signal.SIGHUP)
        time.sleep(0.005)  # the pace of the reloads

    def holders_ttl():
        holder = mine.consul.entries("mine/hosts/")["mine/hosts/flipped"]["Session"]
        return mine.consul.sessions().get(holder, {}).get("TTL")

    wait_for(lambda: holders_ttl() == "13s", PATIENCE)
    agent.wait_until_published()
    assert "held by another" not in agent.log


def test_neither_zombies_nor_left_over_children_pile_up(mine, tmp_path):
    functions = {
        "pipeline": command("sleep 60 | sleep 60"),
        "parent": command(f"sleep 60 >/dev/null 2>&1 & echo >> {tmp_path}/runs"),
    }
    wrapper = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]
    agent = mine.agent(
        "first", wait=False, wrapper=wrapper, mine_functions=functions, interval="200ms", timeout="200ms"
    )
    wait_for(lambda: (tmp_path / "runs").exists() and len((tmp_path / "runs").read_text()) >= 20, PATIENCE)

    wait_for(
        lambda: 2 <= len(descendants(agent.process.pid)) <= 7, 5, "the agent and one run of each function"
    )
    agent.kill()
