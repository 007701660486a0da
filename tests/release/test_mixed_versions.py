"""The last release beside today's code, as in a fleet that is half upgraded."""

import json
import re
import signal

import pytest

from cluster.systemd_host import SystemdHost
from harness import BIN, RELEASED, RELEASED_BIN, ROOT, TOOLS, Agent, run

PROGRAMS = {"released": RELEASED_BIN, "today": BIN}
STATES = {"released": RELEASED / "states", "today": ROOT / "states"}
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
        started[name] = mine.agent(name, programs=programs, grains={"role": "web", "side": name})
        assert started[name].ask("send", "motd", json.dumps(name)).returncode == 0
    return started


def test_both_readers_give_the_same_answers_about_both_agents(mine, agents):
    assert json.loads(ask("released", mine, "get", "*", "motd")) == {name: name for name in agents}
    for question in QUESTIONS:
        assert ask("released", mine, *question) == ask("today", mine, *question), question
    findings = mine.query("doctor").stdout
    assert re.findall(r"^PROBLEM +(\w+)", findings, re.M) == ["versions"], findings


def test_todays_agent_takes_over_the_state_and_the_keys(mine):
    old = mine.agent("web1", programs=RELEASED_BIN)
    report = {"complete": True, "grains": {"rack": 7}, "functions": {"from_pillar": {"value": 1}}}
    assert old.ask("import", input=json.dumps(report)).returncode == 0
    assert old.ask("send", "motd", '"hello"').returncode == 0
    before = mine.get("*", "motd,from_pillar")

    old.stop(signal.SIGUSR2)
    mine.start(Agent(old.folder, "web1", mine.env())).wait_until_published()

    assert mine.get("-G", "rack:7", "motd,from_pillar") == before
    assert before == {"motd": {"web1": "hello"}, "from_pillar": {"web1": 1}}


def masterless(mine, folder, extension, programs):
    """Gives a function that runs `salt-call`, and returns its answer or its error."""
    agent = mine.agent("solo", programs=PROGRAMS[programs])
    config = {
        "id": "solo",
        "root_dir": str(folder / "salt"),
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
    return salt_call


def test_the_released_extension_works_with_todays_programs(mine, tmp_path):
    salt_call = masterless(mine, tmp_path, extension="released", programs="today")
    assert salt_call("mine.update") is True
    assert salt_call("mine.send", "who", "mine_function=test.echo", "me") is True
    expected = {"test.echo": {"solo": "hello"}, "who": {"solo": "me"}}
    assert salt_call("mine.get", "role:web", "test.echo,who", "grain") == expected
    assert "needs the Salt master" in salt_call("mine.get", "a:b", "who", "pillar")


def test_todays_extension_names_the_step_when_the_programs_are_older(mine, tmp_path):
    salt_call = masterless(mine, tmp_path, extension="today", programs="released")
    for call in (["mine.update"], ["mine.get", "*", "who"]):
        assert "upgrade" in salt_call(*call).lower()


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
        # The release has its session on the Consul client's node.
        with host.replaced_with_no_gap(tmp_path, new_session=True):
            host.run("dpkg", "--install", new)
        assert host.get("motd") == {"box": "hello"}
