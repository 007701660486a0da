"""A running Salt fleet of the last release is upgraded by the steps of CHANGELOG.md, under a reader."""

import hashlib
import json
import os
import signal

import pytest

from harness import (
    BIN,
    RELEASED,
    RELEASED_BIN,
    ROOT,
    Agent,
    Mine,
    clean_env,
    free_port,
    meanwhile,
    run,
    wait_for,
)

from ..salt.rig import PATIENCE, Masterless, Role, answer

MINIONS = ("web1", "web2")
FUNCTIONS = "network.ip_addrs,from_pillar,sent_by_salt,sent_by_hand"
QUESTIONS = [
    ["get", "-G", "role:web", FUNCTIONS],
    ["get", "-G", "role:web", FUNCTIONS, "--include-down"],
    ["get", "-G", "shard:7", "sent_by_hand"],
]


def point(link, target):
    link.with_suffix(".new").symlink_to(target)
    link.with_suffix(".new").replace(link)


class Fleet:
    """A master, two minions with a token each, and `web3`, which has no Salt and is down."""

    def __init__(self, mine):
        self.mine, self.folder = mine, mine.folder
        self.programs, self.states = self.folder / "programs", self.folder / "states"
        point(self.programs, RELEASED_BIN)
        point(self.states, RELEASED / "states")
        self.env = clean_env(PATH=f"{self.programs}:{os.environ['PATH']}", CONSUL_HTTP_ADDR=mine.consul.url)
        self.ports = {"publish_port": free_port(), "ret_port": free_port()}
        self.master = self._master()
        self.minions = {name: self._minion(name) for name in MINIONS}
        self.agents = {}

    def _master(self):
        pillar = self.folder / "pillar"
        pillar.mkdir()
        (pillar / "top.sls").write_text("base: {'*': [mine]}")
        (pillar / "mine.sls").write_text("mine_functions: {from_pillar: [{mine_function: test.echo}, hi]}")
        rules = run(RELEASED_BIN / "consul-mine-agent", "policy", "keeper", check=True).stdout
        # web1's session is on the node of the Consul that it talks to, as on a host with a Consul client.
        options = {"mode": "consul", "acl_token": self.mine.consul.token, "nodes": {"web1": "server"}}
        return Role(
            "3008",
            self.folder / "master",
            "master",
            self.env,
            **self.ports,
            interface="127.0.0.1",
            auto_accept=True,
            timeout=PATIENCE,
            file_roots={"base": [str(self.states)]},
            pillar_roots={"base": [str(pillar)]},
            ext_pillar=[{"consul_mine": {}}],
            engines=[{"consul_mine_keeper": {"tokens": True}}],
            consul={"token": self.mine.consul.new_token(rules)},
            consul_mine=options,
        )

    def _minion(self, name):
        minion = Role(
            "3008",
            self.folder / name,
            "minion",
            self.env,
            id=name,
            master="127.0.0.1",
            master_port=self.ports["ret_port"],
            acceptance_wait_time=1,
            mine_functions={"network.ip_addrs": []},
        )
        (minion.folder / "grains").write_text("role: web\nshard: 7\n")
        options = {"mode": "consul", "state_dir": str(self.folder / f"agent-{name}/state")}
        (minion.folder / "minion.d/mine.conf").write_text(json.dumps({"consul_mine": options}))
        return minion

    def salt(self, *words):
        return answer(self.master.run("salt", "--static", "*", *words))

    def salt_run(self, *words):
        return answer(self.master.run("salt-run", *words))

    def wait_for_minions(self):
        def answer_ping():
            return self.master.run("salt", "--timeout=5", "*", "test.ping").stdout.count(": true")

        wait_for(lambda: answer_ping() == len(MINIONS), 2 * PATIENCE, "the minions", every=1)

    def start(self):
        self.mine.consul.call("PUT", "catalog/register", {"Node": "web2", "Address": "127.0.0.1"})
        (self.master.folder / "var/cache/salt/master/proc").mkdir(parents=True)
        self.salt_run("saltutil.sync_all")
        self.master_daemon = self.mine.start(self.master.daemon())
        for minion in self.minions.values():
            self.mine.start(minion.daemon())
        self.wait_for_minions()
        self.salt("saltutil.sync_all")
        self.salt_run("consul_mine.grant", "names=sent_by_salt,sent_by_hand")
        self.salt("saltutil.refresh_pillar", "wait=True")
        self.tokens = self.granted_tokens()
        for name in MINIONS:
            self._start_agent(name)
        self.salt("mine.update")
        self.salt("mine.send", "sent_by_salt", "mine_function=grains.get", "id")
        down = self.mine.agent("web3", programs=RELEASED_BIN, remember=True, grains={"role": "web"})
        for agent in [*self.agents.values(), down]:
            agent.ask("send", "sent_by_hand", json.dumps(agent.id), check=True)
        down.kill()
        wait_for(lambda: self.mine.hosts() == list(MINIONS), 60, "web3 to expire")
        return self

    def granted_tokens(self):
        (folder,) = self.master.folder.rglob("consul_mine_tokens")
        return {name: (folder / hashlib.sha256(name.encode()).hexdigest()).read_text() for name in MINIONS}

    def _start_agent(self, name):
        minion = self.minions[name]
        env = {**self.env, "CONSUL_HTTP_TOKEN": self.tokens[name], "PATH": f"{self.env['PATH']}:{minion.bin}"}
        node = {"session_node": name} if name == "web2" else {}
        config = {"salt_config_dir": str(minion.folder), "ttl": "15s", **node}
        agent = Agent(self.folder / f"agent-{name}", name, env, programs=self.programs, **config)
        self.agents[name] = self.mine.start(agent).wait_until_published(PATIENCE)

    def ask(self):
        env = {**self.env, "CONSUL_HTTP_TOKEN": self.tokens["web1"]}
        runs = [run(self.programs / "consul-mine", *question, env=env) for question in QUESTIONS]
        return [done.stderr if done.returncode else json.loads(done.stdout) for done in runs]

    def list_the_grains(self):
        for agent in self.agents.values():
            agent.configure(**json.loads(agent.config_file.read_text()), public_grains=["shard"])

    def upgrade_the_packages(self):
        point(self.programs, BIN)
        for agent in self.agents.values():
            # As `systemctl restart` does.
            agent.stop(signal.SIGUSR2)
            agent.start()
            wait_for(lambda a=agent: '"published": true' in a.ask("status", "--out=json").stdout, PATIENCE)

    def upgrade_the_extension(self):
        point(self.states, ROOT / "states")
        self.salt_run("fileserver.clear_file_list_cache")
        self.salt_run("saltutil.sync_all")
        masters_host = Masterless("3008", self.folder / "masters-host", self.env, [self.states])
        pillar = {"consul_mine": {"master": {"config_dir": str(self.master.folder)}}}
        masters_host.call("state.apply", "consul_mine.master", pillar=pillar)
        self.master_daemon.kill()
        self.master_daemon.start()
        self.wait_for_minions()
        self.salt("saltutil.sync_all")
        self.salt("saltutil.refresh_pillar", "wait=True")
        self.salt("mine.update")


@pytest.fixture
def fleet(tmp_path_factory):
    # Short, since Salt's sockets are in it.
    with Mine(tmp_path_factory.mktemp("u"), acl=True) as mine:
        yield Fleet(mine).start()


def test_no_host_leaves_an_answer_and_no_value_is_lost(fleet):
    before = fleet.ask()
    assert [list(found) for found in before[0].values()] == [list(MINIONS)] * 4
    assert list(before[1]["sent_by_hand"]) == [*MINIONS, "web3"]

    with meanwhile(fleet.ask, every=0.1) as answers:
        fleet.list_the_grains()
        fleet.upgrade_the_packages()
        # The released extension drives the new programs.
        fleet.salt("mine.update")
        assert fleet.salt("mine.get", "*", "sent_by_salt")["web1"] == before[0]["sent_by_salt"]
        fleet.upgrade_the_extension()
        for agent in fleet.agents.values():
            agent.wait_until_published(PATIENCE)

        def nodes():
            return sorted(session["Node"] for session in fleet.mine.consul.sessions().values())

        wait_for(lambda: "server" not in nodes(), PATIENCE, "web1's sessions to leave its client's node")

    assert len(answers) > 20 and [found for found in [*answers, fleet.ask()] if found != before] == []
    assert fleet.granted_tokens() == fleet.tokens
    doctor = run(BIN / "consul-mine", "doctor", env=fleet.mine.env())
    assert doctor.returncode == 0 and "kernelparams" in doctor.stdout, doctor.stdout + doctor.stderr
    fleet.salt_run("consul_mine.check")
    assert fleet.salt("mine.get", "shard:7", "sent_by_salt", "grain")["web2"] == before[0]["sent_by_salt"]
