"""The last release beside today's code: each agent, query program and extension with the other's."""

import json
import re
import signal

import pytest

from cluster.systemd_host import SystemdHost
from harness import BIN, RELEASED, RELEASED_BIN, ROOT, TOOLS, Agent, Daemon, run, wait_for

PROGRAMS = {"released": RELEASED_BIN, "today": BIN}
STATES = {"released": RELEASED / "states", "today": ROOT / "states"}
BOTH_WAYS = [("released", "today"), ("today", "released")]
QUESTIONS = [
    ["get", "*", "test.ping,motd"],
    ["get", "-G", "role:web", "motd", "--out", "report"],
    ["get", "-C", "not G@side:today", "motd", "--out", "yaml"],
    ["get", "-G", "kernelrelease:*", "motd", "--out", "lines"],
    ["hosts"],
    ["grains", "-L", "released,today", "role", "side"],
    ["functions"],
]


def ask(version, mine, *words):
    done = run(PROGRAMS[version] / "consul-mine", *words, env=mine.env())
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def agents(mine):
    started = {}
    for name, programs in PROGRAMS.items():
        remember = {"remember": True} if name == "today" else {}
        started[name] = mine.agent(name, programs=programs, grains={"role": "web", "side": name}, **remember)
        assert started[name].ask("send", "motd", json.dumps(name)).returncode == 0
    return started


def test_both_readers_give_the_same_answers_about_both_agents(mine, agents):
    assert json.loads(ask("released", mine, "get", "*", "motd")) == {name: name for name in agents}
    for question in QUESTIONS:
        assert ask("released", mine, *question) == ask("today", mine, *question), question
    for programs in PROGRAMS.values():
        findings = run(programs / "consul-mine", "doctor", env=mine.env()).stdout
        assert re.findall(r"^PROBLEM +(\w+)", findings, re.M) == ["versions"], findings


def test_a_released_reader_sees_neither_a_drained_host_nor_the_copies_of_a_stopped_one(mine, agents):
    command = [RELEASED_BIN / "consul-mine", "watch", "*", "motd", "--grace=1s"]
    watch = mine.start(Daemon(command, mine.folder / "watch", mine.env()))
    alone = {"released": "released"}

    assert agents["today"].ask("drain").returncode == 0
    assert json.loads(ask("released", mine, "get", "*", "motd")) == alone
    wait_for(lambda: watch.out and json.loads(watch.out.splitlines()[-1]) == alone, 30)

    agents["today"].stop()
    assert json.loads(ask("released", mine, "hosts")) == ["released"]
    ask("released", mine, "doctor")
    assert mine.get("*", "motd", "--include-down") == {name: name for name in agents}


@pytest.mark.parametrize(("first", "second"), BOTH_WAYS)
def test_one_agent_takes_over_the_others_state_and_session(mine, first, second):
    old = mine.agent("web1", programs=PROGRAMS[first])
    report = {"complete": True, "grains": {"rack": 7}, "functions": {"from_pillar": {"value": 1}}}
    assert old.ask("import", input=json.dumps(report)).returncode == 0
    assert old.ask("send", "motd", '"hello"').returncode == 0
    before = mine.consul.entries("mine/data/")

    old.stop(signal.SIGUSR2)
    mine.start(Agent(old.folder, "web1", mine.env(), programs=PROGRAMS[second])).wait_until_published()

    assert mine.consul.entries("mine/data/") == before
    assert mine.get("-G", "rack:7", "motd,from_pillar") == {
        "motd": {"web1": "hello"},
        "from_pillar": {"web1": 1},
    }


@pytest.mark.parametrize(("extension", "programs"), BOTH_WAYS)
def test_each_extension_works_with_the_other_programs(mine, tmp_path, extension, programs):
    agent = mine.agent("solo", programs=PROGRAMS[programs])
    config = {
        "id": "solo",
        "root_dir": str(tmp_path / "salt"),
        "file_client": "local",
        "file_roots": {"base": [str(STATES[extension])]},
        "enable_fqdns_grains": False,
        "grains": {"role": "web"},
        "mine_functions": {"test.echo": ["hello"]},
        "consul_mine": {"mode": "consul", "state_dir": str(agent.state_dir)},
    }
    (agent.salt_dir / "minion").write_text(json.dumps(config))
    env = mine.env(PATH=f"{PROGRAMS[programs]}:/usr/bin:/bin")

    def salt_call(*words):
        done = run(TOOLS / "salt3008/bin/salt-call", "-c", agent.salt_dir, "--out=json", *words, env=env)
        return done.stdout + done.stderr if done.returncode else json.loads(done.stdout)["local"]

    assert "modules.mine" in salt_call("saltutil.sync_all")["modules"]
    assert salt_call("mine.update") is True
    assert salt_call("mine.send", "who", "mine_function=test.echo", "me") is True
    expected = {"test.echo": {"solo": "hello"}, "who": {"solo": "me"}}
    assert salt_call("mine.get", "role:web", "test.echo,who", "grain") == expected
    assert "needs the Salt master" in salt_call("mine.get", "a:b", "who", "pillar")
    if programs == "released":
        assert "upgrade" in salt_call("mine.get", "*", "who", "include_down=True").lower()


def test_an_upgrade_of_the_released_package_leaves_no_gap(tmp_path):
    for name, tree in {"released": RELEASED, "today": ROOT}.items():
        done = run(tree / "packaging/deb/build", PROGRAMS[name], tmp_path / name)
        assert done.returncode == 0, done.stderr
    with SystemdHost() as host:
        old, new = (host.put(next((tmp_path / name).iterdir())) for name in PROGRAMS)
        host.start_consul()
        host.run("dpkg", "--install", old)
        host.wait_until_published()
        host.run("consul-mine-agent", "send", "motd", '"hello"')
        with host.replaced_with_no_gap(tmp_path):
            host.run("dpkg", "--install", new)
        assert host.get("motd") == {"box": "hello"}
