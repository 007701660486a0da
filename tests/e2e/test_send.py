"""`send`, `delete` and `import`: what is acknowledged is there, and stays."""

import itertools
import json
import random
import stat
import threading
import time
from pathlib import Path

from harness import Daemon, run, wait_for

LIMIT = 512 * 1024


def test_a_sent_value_is_readable_at_once_and_survives_restarts(mine):
    agent = mine.agent("web1")
    for value in [None, -1, "", {"b": [1.5, 2**80], "a": "é"}]:
        assert agent.ask("send", "release", json.dumps(value)).returncode == 0
        assert mine.get("*", "release") == {"web1": value}
    agent.stop()
    mine.consul.wipe()
    agent.start().wait_until_published()
    assert mine.get("*", "release") == {"web1": value}
    assert agent.ask("delete", "release").returncode == 0
    assert mine.get("*", "release") == {}
    agent.stop()
    agent.start().wait_until_published()
    assert mine.get("*", "release") == {}


def test_a_sent_value_stands_until_collected_and_a_default_gives_way(mine):
    default, configured = mine.agent("default"), mine.agent("configured", mine_functions={"test.ping": []})
    for agent in (default, configured):
        agent.ask("send", "test.ping", '"sent"')
    assert mine.get("*", "test.ping") == {"configured": "sent", "default": "sent"}
    for agent in (default, configured):
        assert agent.ask("update").returncode == 0
    assert mine.get("*", "test.ping") == {"configured": True, "default": "sent"}
    assert default.ask("flush").returncode == 0
    assert mine.consul.entries("mine/data/").keys() == {"mine/data/test.ping/configured"}


def test_send_succeeds_only_once_consul_has_the_value(mine):
    agent = mine.agent("web1")
    agent.ask("send", "release", "1")
    mine.consul.call("DELETE", "kv/mine/data/release/web1")
    assert agent.ask("send", "release", "1").returncode == 0
    assert mine.get("*", "release") == {"web1": 1}
    mine.consul.kill()
    for value in "12":
        done = agent.ask("send", "release", value, "--timeout", "1s")
        assert (done.returncode, "cannot reach Consul" in done.stderr) == (3, True)
    mine.consul.start()
    wait_for(lambda: mine.get("*", "release") == {"web1": 2})


def test_values_up_to_consuls_limit_are_whole_and_larger_ones_are_refused(mine):
    agent = mine.agent("web1")
    for size in [392_000, 393_300, LIMIT]:
        value = "x" * (size - 2)
        assert agent.ask("send", "big", "-", input=json.dumps(value)).returncode == 0
        assert mine.get("*", "big") == {"web1": value}
    for text, cause in [
        (json.dumps("x" * (LIMIT - 1)), f"{LIMIT + 1} bytes"),
        ("[" * 100_000, "recursion"),
        ("web", "not JSON"),
    ]:
        done = agent.ask("send", "big", "-", input=text)
        assert (done.returncode, "big was refused" in done.stderr, cause in done.stderr) == (2, True, True)
    endless = run(
        "prlimit",
        "--as=300000000",
        "sh",
        "-c",
        f"yes 1 | consul-mine-agent send big - --state-dir {agent.state_dir}",
    )
    assert (endless.returncode, "more than" in endless.stderr) == (2, True)
    assert mine.get("*", "big") == {"web1": value}


def test_only_the_owner_can_reach_the_agent(mine, tmp_path):
    agent = mine.agent("web1")
    agent.ask("send", "release", "1")
    modes = [
        stat.S_IMODE((agent.state_dir / name).stat().st_mode) for name in [".", "agent.sock", "state.json"]
    ]
    assert modes == [0o700, 0o600, 0o600]
    second = run(*agent.command, env=agent.env)
    assert (second.returncode, "another agent is running" in second.stderr) == (2, True)
    nobody = run("consul-mine-agent", "status", "--state-dir", tmp_path)
    assert (nobody.returncode, "no agent is running" in nobody.stderr) == (3, True)


def test_a_kill_in_the_middle_of_send_loses_nothing_acknowledged(mine):
    agent, rng, numbers = mine.agent("web1"), random.Random(1), itertools.count()
    agent.ask("send", "ballast", "-", input=json.dumps("x" * 300_000))
    acknowledged = [next(numbers)]
    agent.ask("send", "count", "0")

    def send_until_it_fails():
        while agent.ask("send", "count", number := next(numbers)).returncode == 0:
            acknowledged.append(number)

    for _ in range(15):
        sender = threading.Thread(target=send_until_it_fails)
        earlier = len(acknowledged)
        sender.start()
        wait_for(lambda earlier=earlier: len(acknowledged) > earlier, every=0.01)
        time.sleep(rng.uniform(0, 0.1))  # picks the moment of the kill
        agent.kill()
        sender.join()
        agent.start().wait_until_published()
        assert mine.get("*", "count")["web1"] >= acknowledged[-1]
    assert len(acknowledged) > 1
    assert {path.name for path in agent.state_dir.iterdir()} == {
        "agent.sock",
        "lock",
        "session.json",
        "state.json",
    }


def test_a_full_disk_refuses_a_send_and_loses_nothing(mine, tmp_path):
    agent = mine.agent("web1")
    agent.stop()
    mount = f"mount -t tmpfs -o size=64k none {agent.state_dir} && echo mounted && exec sleep 300"
    disk = mine.start(Daemon(["unshare", "--map-root-user", "--mount", "sh", "-c", mount], tmp_path / "disk"))
    wait_for(lambda: "mounted" in disk.out)
    agent.state_dir = Path(f"/proc/{disk.process.pid}/root{agent.state_dir}")
    agent.command[:0] = [
        "nsenter",
        f"--target={disk.process.pid}",
        "--user",
        "--mount",
        "--preserve-credentials",
    ]
    agent.start().wait_until_published()
    assert agent.ask("send", "release", "1").returncode == 0
    assert "No space left" in run("dd", "if=/dev/zero", f"of={agent.state_dir}/filler", "count=1000").stderr

    done = agent.ask("send", "release", "2")
    assert (done.returncode, "No space left" in done.stderr) == (2, True)
    agent.stop()
    agent.start().wait_until_published()
    assert mine.get("*", "release") == {"web1": 1}


def test_require_grains_holds_a_host_back_until_the_minion_supplies_them(mine):
    agent = mine.agent("web1", wait=False, require_grains=["role"])
    wait_for(lambda: "require_grains" in agent.ask("status").stdout)
    assert (agent.ask("send", "release", "1").returncode, mine.consul.entries()) == (1, {})
    assert agent.ask("import", input='{"grains": {"role": "web"}}').returncode == 0
    assert mine.get("-G", "role:web", "release") == {"web1": 1}
    agent.stop()
    agent.start().wait_until_published()
    assert mine.hosts("-G", "role:web") == ["web1"]
    agent.ask("import", input='{"grains": {}}')
    wait_for(lambda: not any(mine.consul.entries(f"mine/{live}/") for live in ["hosts", "grains", "data"]))


def test_secrets_are_screened_out_of_sent_values(mine):
    agent = mine.agent("web1")
    agent.ask("send", "grains.items", '{"os": "Debian", "db": {"password": "hush"}}')
    agent.ask(
        "send", "keys", '{"ssh_host_rsa_key": "BEGIN PRIVATE KEY hush", "ssh_host_rsa_key.pub": "public"}'
    )
    assert mine.get("*", "grains.items,keys") == {
        "grains.items": {"web1": {"os": "Debian", "db": {}}},
        "keys": {"web1": {"ssh_host_rsa_key.pub": "public"}},
    }
    assert "hush" not in (agent.state_dir / "state.json").read_text()
