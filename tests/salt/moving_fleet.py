"""A master and three minions that have only ever used Salt's own mine."""

import getpass
import json
import os
from subprocess import PIPE, Popen

from harness import Agent, clean_env, free_port, wait_for

from .rig import HERE, PATIENCE, STATES, Role, words
from .sandbox import wrap

GRAINS = {
    "web1": {"role": "web", "password_auth": "disabled", "cassandra": {"num_tokens": 8}},
    "web2": {"role": "web"},
    # It stands for a host that cannot run the programs, so they are not on its PATH.
    "win1": {"role": "web"},
}
MINE_FUNCTIONS = {"network.ip_addrs": [], "grains.items": []}
PILLAR = {"colour": "blue", "mine_functions": {"name": [{"mine_function": "grains.get"}, "id"]}}


class MovingFleet:
    """With a `sandbox`, all of it runs there as the user salt, and finds Consul by query.yaml alone."""

    def __init__(self, version, folder, mine, sandbox=None):
        self.folder, self.mine, self.sandbox = folder, mine, sandbox
        self.prefix = sandbox.as_salt if sandbox else []
        self.env = clean_env() if sandbox else mine.env()
        ports = {"publish_port": free_port(), "ret_port": free_port()}
        user = "salt" if sandbox else getpass.getuser()
        pool = {"default": {"worker_count": 3, "commands": ["*"]}}
        self.master = Role(
            version,
            folder / "master",
            "master",
            self.env,
            **ports,
            **({"worker_threads": 3} if version == "3006" else {"worker_pools": pool}),
            user=user,
            interface="127.0.0.1",
            auto_accept=True,
            timeout=PATIENCE,
            gather_job_timeout=1,
            file_roots={"base": [str(STATES)]},
            pillar_roots={"base": [str(folder / "pillar")]},
        )
        self.minions = {
            name: Role(
                version,
                folder / name,
                "minion",
                self.env if name != "win1" else {**clean_env(), "PATH": os.environ["PATH"]},
                id=name,
                user=user,
                master="127.0.0.1",
                master_port=ports["ret_port"],
                acceptance_wait_time=1,
                grains=grains,
                mine_functions=MINE_FUNCTIONS,
                consul_mine={"state_dir": str(folder / f"agent-{name}/state")},
            )
            for name, grains in GRAINS.items()
        }
        self.agents = {
            name: Agent(
                folder / f"agent-{name}",
                name,
                mine.env(),
                wrapper=self.prefix,
                salt_config_dir=str(folder / name),
            )
            for name in ("web1", "web2")
        }
        (folder / "pillar").mkdir()
        (folder / "pillar/top.sls").write_text("base: {'*': [all]}")
        self.set_options({})
        self.daemons, self._client = {}, None

    def __enter__(self):
        if self.sandbox:
            for role in (self.master, *self.minions.values()):
                wrap(role, self.prefix)
            self.sandbox.run("chown", "-R", "salt:", self.folder)
        self.mine.start(self.master.daemon())
        self.daemons = {name: self.mine.start(role.daemon()) for name, role in self.minions.items()}
        for name, daemon in self.daemons.items():
            wait_for(lambda d=daemon: "ready to receive requests" in d.log, 2 * PATIENCE, name, every=0.5)
        command = [self.master.bin / "python", HERE / "client.py", self.master.folder / "master"]
        self._client = Popen(command, env=self.env, stdin=PIPE, stdout=PIPE, text=True)
        return self

    def __exit__(self, *_):
        self._client.communicate()

    def set_options(self, options):
        """In every minion's pillar, and in the config that the next salt-run reads."""
        (self.folder / "pillar/all.sls").write_text(json.dumps({**PILLAR, "consul_mine": options}))
        (self.master.folder / "master.d/options.conf").write_text(json.dumps({"consul_mine": options}))

    def call(self, minions, function, *args, **kwargs):
        print(json.dumps([list(minions), function, words(args, kwargs)]), file=self._client.stdin, flush=True)
        replies = json.loads(self._client.stdout.readline())
        assert all(replies.get(name) and replies[name]["retcode"] == 0 for name in minions), replies
        return {name: reply["ret"] for name, reply in replies.items()}

    def answers(self, questions):
        """{minion: [its mine.get of each question]}"""
        template = (
            "{{ [" + ", ".join(f"salt['mine.get'](*{question!r})" for question in questions) + "] | json }}"
        )
        return self.call(
            GRAINS, "slsutil.renderer", string=json.dumps(template), default_renderer="jinja|json"
        )
