"""Functions and grains in a running agent: their pace, their changes and their failures."""

import json
import signal

from harness import Mine, run, wait_for
from harness.agents import command


def test_each_function_runs_at_once_and_then_at_its_own_pace(mine, tmp_path):
    counters = {
        name: command(f"echo >> {tmp_path}/{name}; wc -l < {tmp_path}/{name}") for name in ["fast", "slow"]
    }
    mine.agent("web1", mine_functions=counters, interval="1h", schedule={"fast": {"interval": "1s"}})
    assert mine.get("*", "slow") == {"web1": "1"}
    wait_for(lambda: int(mine.get("*", "fast")["web1"]) >= 4)
    assert mine.get("*", "slow") == {"web1": "1"}


def test_update_runs_everything_now(mine, tmp_path):
    (tmp_path / "value").write_text("old")
    agent = mine.agent("web1", mine_functions={"file.read": [str(tmp_path / "value")]}, interval="1h")
    (tmp_path / "value").write_text("new")
    assert agent.ask("update").returncode == 0
    assert mine.get("*", "file.read") == {"web1": "new"}


def test_a_reload_adds_and_drops_functions(mine):
    agent = mine.agent("web1", mine_functions={"old": command("echo 1")})
    agent.configure(mine_functions={"new": command("echo 2")})
    agent.signal(signal.SIGHUP)
    wait_for(lambda: mine.get("*", "old,new") == {"new": {"web1": "2"}})
    assert not any("old" in key or b'old"' in entry["Value"] for key, entry in mine.consul.entries().items())


def test_a_reload_moves_to_another_ttl_with_no_gap_and_to_another_id_with_no_rest(mine):
    agent = mine.agent("web1")
    first = mine.consul.entries()["mine/hosts/web1"]["Session"]
    agent.configure(ttl="20s")
    agent.signal(signal.SIGHUP)

    def moved():
        entries = mine.consul.entries()
        assert "mine/data/test.ping/web1" in entries
        return first not in {entry["Session"] for entry in entries.values()}

    wait_for(moved, every=0)
    agent.configure(id="web2")
    agent.signal(signal.SIGHUP)
    wait_for(lambda: mine.hosts() == ["web2"])


def test_an_edited_grains_file_takes_effect_by_itself(mine, tmp_path):
    grains = tmp_path / "grains"
    grains.touch()
    functions = {"role": [{"mine_function": "grains.get"}, "role"]}
    agent = mine.agent("web1", grains_file=str(grains), mine_functions=functions, interval="1h")
    for role in ["web", "db"]:
        grains.write_text(f"role: {role}\n")
        wait_for(lambda role=role: mine.get("-G", f"role:{role}", "role") == {"web1": role})
    assert mine.hosts("-G", "role:web") == []
    assert not mine.consul.entries("mine/index/role/web/")

    grains.write_text("role: web\nrack: {{ rack }}\n")
    wait_for(lambda: "grains:2" in agent.ask("status").stdout)
    assert mine.hosts("-G", "role:db") == ["web1"]


def test_a_failing_or_hanging_function_keeps_its_value_and_shows_in_status(mine, tmp_path):
    script = tmp_path / "script"
    script.write_text("echo good")
    functions = {"flaky": command(f"sh {script}"), "clock": command("date +%s%N")}
    agent = mine.agent("web1", mine_functions=functions, interval="500ms", timeout="2s")
    for text, cause in [("echo broken >&2; exit 7", "broken"), ("sleep 60", "timed out")]:
        script.write_text(text)
        wait_for(lambda cause=cause: cause in agent.ask("status").stdout)
        assert agent.ask("status").returncode == 1
        clock = mine.get("*", "clock")
        wait_for(lambda clock=clock: mine.get("*", "clock") != clock)
        assert mine.get("*", "flaky") == {"web1": "good"}
    assert agent.log.count("flaky failed") == 1
    script.write_text("echo better")
    agent.wait_until_published()
    assert mine.get("*", "flaky") == {"web1": "better"}


def test_a_broken_reload_keeps_the_last_config(mine):
    agent = mine.agent("web1")
    agent.config_file.write_text("id: web1\nmine_function: {}\n")
    agent.signal(signal.SIGHUP)
    wait_for(lambda: "agent.yaml:2" in agent.ask("status").stdout)
    assert (agent.ask("status").returncode, mine.get("*", "test.ping")) == (1, {"web1": True})
    agent.configure()
    agent.signal(signal.SIGHUP)
    agent.wait_until_published()


def test_a_flood_and_a_large_value_cost_only_themselves(mine):
    functions = {
        "flood": command("yes"),
        "big": command("head -c 600000 /dev/zero | tr '\\0' x"),
        "test.ping": [],
    }
    agent = mine.agent("web1", wait=False, mine_functions=functions, wrapper=["prlimit", "--data=200000000"])
    wait_for(lambda: agent.ask("status").stdout.count("has been failing") == 2)
    assert "600002 bytes" in agent.ask("status").stdout
    assert mine.get("*", "flood,big,test.ping") == {"test.ping": {"web1": True}}


def test_allow_tgt_publishes_only_a_marker(mine):
    agent = mine.agent("web1", mine_functions={"key": [*command("echo hush"), {"allow_tgt": "db*"}]})
    entries = mine.consul.entries()
    assert entries["mine/restricted/key/web1"]["Value"] == b""
    assert not any(b"hush" in entry["Value"] or "/data/" in key for key, entry in entries.items())
    done = mine.query("get", "*", "key")
    assert (done.returncode, "allow_tgt" in done.stderr) == (1, True)
    assert json.loads(mine.query("get", "*", "key", "--out", "report").stdout)["restricted"] == {
        "key": ["web1"]
    }
    assert agent.ask("send", "key", '"hush"').returncode == 2


def test_an_address_appears_when_it_arrives(tmp_path):
    socket = f"unix://{tmp_path}/s"
    with Mine(tmp_path, addresses={"http": f"127.0.0.1 {socket}"}) as mine:
        own_network = ["unshare", "--map-root-user", "--net"]
        agent = mine.agent("web1", env=mine.env(CONSUL_HTTP_ADDR=socket), wrapper=own_network, interval="1h")
        assert mine.get("*", "network.ip_addrs") == {"web1": []}
        script = (
            "ip link add v0 type veth peer v1 && ip link set v0 up && ip address add 198.51.100.7/24 dev v0"
        )
        done = run(
            "nsenter",
            "--target",
            agent.process.pid,
            "--user",
            "--net",
            "--preserve-credentials",
            "sh",
            "-c",
            script,
        )
        assert done.returncode == 0, done.stderr
        wait_for(lambda: mine.get("-S", "198.51.100.0/24", "network.ip_addrs") == {"web1": ["198.51.100.7"]})
