"""A master and three minions that have only ever used Salt's own mine."""

import getpass
import json
from subprocess import PIPE, Popen

from harness import Agent, clean_env, free_port, wait_for

from .rig import HERE, PATIENCE, STATES, Role, words
from .sandbox import wrap

GRAINS = {
    "lb1": {"roles": ["lb", "zk"], "aisle": "a", "address": "10.0.0.1"},
    "web1": {"roles": ["web", "zk"], "aisle": "b", "address": "10.0.0.2", "password_auth": "disabled"},
    "web2": {"roles": ["web", "zk", "ca"], "aisle": "a", "address": "10.0.0.3"},
}
PILLAR = {
    "mine_functions": {
        "address": [{"mine_function": "grains.get"}, "address"],
        "licence": [{"mine_function": "test.echo"}, "hidden-3"],
    }
}
# Only lb1 may read `licence`.
MINE_GET = {".*": ["(?!licence)"], "lb1": ["licence"]}


class MovingFleet:
    """With a `sandbox`, all of it runs there as the user salt, and finds Consul by query.yaml alone."""

    def __init__(self, version, folder, mine, sandbox=None):
        self.folder, self.mine, self.sandbox = folder, mine, sandbox
        self.env = clean_env() if sandbox else mine.env()
        self._user = "salt" if sandbox else getpass.getuser()
        self._ports = {"publish_port": free_port(), "ret_port": free_port()}
        self.master = self._master(version)
        self.minions = {name: self._minion(version, name) for name in GRAINS}
        self.agents = {name: self._agent(name) for name in GRAINS}
        (folder / "pillar").mkdir()
        (folder / "pillar/top.sls").write_text("base: {'*': [{{ grains.id }}]}")
        self.set_options({})
        self.daemons, self._client = {}, None

    def _master(self, version):
        return Role(
            version,
            self.folder / "master",
            "master",
            self.env,
            **self._ports,
            user=self._user,
            interface="127.0.0.1",
            auto_accept=True,
            mine_get=MINE_GET,
            timeout=PATIENCE,
            gather_job_timeout=1,
            file_roots={"base": [str(HERE / "moving_states"), str(STATES)]},
            pillar_roots={"base": [str(self.folder / "pillar")]},
        )

    def _minion(self, version, name):
        keys = self.folder / name / "ssh"
        keys.mkdir(parents=True)
        (keys / "ssh_host_ed25519_key.pub").write_text(f"ssh-ed25519 AAAA{name}\n")
        return Role(
            version,
            self.folder / name,
            "minion",
            self.env,
            id=name,
            user=self._user,
            master="127.0.0.1",
            master_port=self._ports["ret_port"],
            acceptance_wait_time=1,
            random_reauth_delay=1,
            recon_max=1000,
            grains=GRAINS[name],
            mine_functions={"grains.items": [], "ssh.host_keys": {"keydir": str(keys), "private": False}},
            consul_mine={"state_dir": str(self.folder / f"agent-{name}/state")},
        )

    def _agent(self, name):
        minion, env = self.minions[name], self.mine.env()
        return Agent(
            self.folder / f"agent-{name}",
            name,
            {**env, "PATH": f"{env['PATH']}:{minion.bin}"},
            wrapper=self.sandbox.as_salt if self.sandbox else [],
            salt_config_dir=str(minion.folder),
            # Three of them ask Salt at once, beside the minions.
            timeout=f"{PATIENCE}s",
        )

    def __enter__(self):
        if self.sandbox:
            for role in (self.master, *self.minions.values()):
                wrap(role, self.sandbox.as_salt)
            self.sandbox.run("chown", "-R", "salt:", self.folder)
        self.daemons["master"] = self.mine.start(self.master.daemon())
        self.start_minions(*GRAINS)
        self._start_client()
        return self

    def __exit__(self, *_):
        self._client.communicate()

    def _start_client(self):
        command = [self.master.bin / "python", HERE / "client.py", self.master.folder / "master"]
        self._client = Popen(command, env=self.env, stdin=PIPE, stdout=PIPE, text=True)

    def start_minions(self, *names):
        self.daemons.update({name: self.mine.start(self.minions[name].daemon()) for name in names})
        for name in names:
            log = self.daemons[name].log_file
            wait_for(lambda log=log: "ready to receive" in log.read_text(), 2 * PATIENCE, name, every=0.5)
        self._wait_for_ping(names)

    def _wait_for_ping(self, names):
        def all_answer():
            done = self.master.run("salt", "--timeout=5", "-L", ",".join(names), "test.ping")
            return done.stdout.count(": true") == len(names)

        wait_for(all_answer, 2 * PATIENCE, "the minions to answer", every=0.5)

    def restart_master(self):
        self._client.communicate()
        self.daemons["master"].kill()
        daemon = self.daemons["master"] = self.mine.start(self.master.daemon())
        wait_for(lambda: "Worker binding" in daemon.log, PATIENCE, "the master", every=0.5)
        self._wait_for_ping(GRAINS)
        self._start_client()

    def set_options(self, options, minions=GRAINS):
        """In the minions' pillar."""
        for name in minions:
            (self.folder / f"pillar/{name}.sls").write_text(json.dumps({**PILLAR, "consul_mine": options}))

    def call(self, minions, function, *args, **kwargs):
        print(json.dumps([list(minions), function, words(args, kwargs)]), file=self._client.stdin, flush=True)
        replies = json.loads(self._client.stdout.readline())
        assert all(replies.get(name) and replies[name]["retcode"] == 0 for name in minions), replies
        return {name: reply["ret"] for name, reply in replies.items()}

    def both_answers(self, reader, questions):
        """For each (arguments, keyword arguments), {"salt": ..., "ours": ...}."""
        return self.call([reader], "both_mines.get", questions=questions)[reader]
