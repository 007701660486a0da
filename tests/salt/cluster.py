"""A real master and two minions, on loopback."""

import json
import os
from contextlib import contextmanager
from subprocess import PIPE, Popen

import yaml

from harness import BIN, Agent, clean_env, free_port, wait_for

from .rig import ADDRESSES, HAS_EXTENSION, HERE, PATIENCE, STATES, Named, Role, answer, words

# Notes what Salt gives a program, and then is that program.
_RECORDER = """#!/bin/bash
echo "$*" >>{folder}/arguments
[ "$1" = import ] && exec {program} "$@" <<<"$(tee -a {folder}/imports; echo >>{folder}/imports)"
exec {program} "$@"
"""


def _in_jinja(function, *args):
    named = args[-1] if args and isinstance(args[-1], Named) else {}
    return f"salt[{json.dumps(function)}](*{list(args[:-1] if named else args)!r}, **{named!r})"


class Cluster:
    """A master that runs no agent, and the minions web1 and web2, each with one.

    All have the extension from the file server, whose base environment is states/ alone.
    The master is in consul mode. The minions take their mode and their token from pillar.
    """

    IDS = ("web1", "web2")

    def __init__(self, version, folder, mine):
        self.version, self.folder, self.mine = version, folder, mine
        self.consul = {"url": mine.consul.url, "token": mine.consul.token}
        self.env = clean_env(
            PATH=f"{self._recorders()}:/usr/sbin:{os.environ['PATH']}",
            # Nothing listens there. A call that has lost `consul:url` must not find another Consul.
            CONSUL_HTTP_ADDR=f"127.0.0.1:{free_port()}",
        )
        self.ports = {"publish_port": free_port(), "ret_port": free_port()}
        self.master = self._master()
        self.minions = {name: self._minion(name) for name in self.IDS}
        for minion in self.minions.values():
            (minion.folder / "grains").write_text("role: [web]")
        self.agents = {name: self._agent(name) for name in self.IDS}
        self.daemons, self.client, self._pillar = {}, None, None

    def _recorders(self):
        folder = self.folder / "bin"
        folder.mkdir()
        for program in ("consul-mine", "consul-mine-agent"):
            (folder / program).write_text(_RECORDER.format(folder=self.folder, program=BIN / program))
            (folder / program).chmod(0o755)
        return folder

    def _master(self):
        (self.folder / "pillar").mkdir()
        (self.folder / "pillar/top.sls").write_text("base: {'web*': [{{ grains.id }}]}")
        example = yaml.safe_load((STATES / "consul_mine/examples/master.conf").read_text())
        example["reactor"].append({"consul_mine/watch/*": [str(HERE / "states/record_event.sls")]})
        example["engines"][0]["consul_mine"]["restart_delay"] = 0
        example["engines"].append({"consul_mine_keeper": {}})
        return Role(
            self.version,
            self.folder / "master",
            "master",
            self.env,
            **self.ports,
            **example,
            interface="127.0.0.1",
            auto_accept=True,
            ext_pillar=[{"consul_mine": {}}],
            timeout=PATIENCE,
            gather_job_timeout=1,
            file_roots={"base": [str(STATES)], "tests": [str(HERE / "states"), str(STATES)]},
            pillar_roots={"base": [str(self.folder / "pillar"), str(HERE / "states")]},
            nodegroups={"first": "L@web1", "blue": "I@colour:blue"},
            consul=self.consul,
            consul_mine={"mode": "consul"},
        )

    def _minion(self, name):
        return Role(
            self.version,
            self.folder / name,
            "minion",
            {**self.env, "MINION": name},
            id=name,
            master="127.0.0.1",
            master_port=self.ports["ret_port"],
            acceptance_wait_time=1,
            # With it, each change of pillar would cost a salt-call by the agent. Its own test syncs it.
            extmod_blacklist={"grains": ["consul_mine"]},
            grains_dirs=[str(HERE / "grains")],
            grains={"addresses": ADDRESSES[name]},
            mine_functions={
                "network.ip_addrs": [],
                "addresses": [{"mine_function": "grains.get"}, "addresses"],
            },
            consul_mine={"state_dir": str(self.folder / f"agent-{name}/state")},
        )

    def _agent(self, name):
        """It has its minion's config folder and `salt-call`, as on a real host."""
        minion = self.minions[name]
        env = self.mine.env(PATH=f"{BIN}:{os.environ['PATH']}:{minion.bin}")
        agent = Agent(self.folder / f"agent-{name}", name, env, salt_config_dir=str(minion.folder))
        agent.salt_dir = minion.folder
        return agent

    def start(self):
        self._write_pillar({})
        # Before the master starts, which is when it looks for its engines, and makes this folder.
        (self.master.folder / "var/cache/salt/master/proc").mkdir(parents=True)
        answer(self.master.run("salt-run", "saltutil.sync_all"))
        self.daemons["master"] = self.mine.start(self.master.daemon())
        self.start_minions(*self.IDS)
        for agent in self.agents.values():
            self.mine.start(agent)
        command = [self.master.bin / "python", HERE / "client.py", self.master.folder / "master"]
        self.client = Popen(command, env=self.env, stdin=PIPE, stdout=PIPE, text=True)
        self.everywhere("saltutil.sync_all")
        wait_for(lambda: all(self.everywhere("slsutil.renderer", **HAS_EXTENSION).values()), PATIENCE)
        self.use()
        self.everywhere("mine.update")
        for agent in self.agents.values():
            agent.wait_until_published(PATIENCE)
        return self

    def start_minions(self, *names):
        for name in names:
            self.daemons[name] = self.mine.start(self.minions[name].daemon())
        for name in names:
            wait_for(lambda n=name: self._is_up(n), PATIENCE, f"the minion {name}", every=0.5)

    def _is_up(self, name):
        assert self.daemons[name].running, self.daemons[name].log
        return "ready to receive requests" in self.daemons[name].log and self.answers_ping(name)

    def answers_ping(self, *target):
        return ": true" in self.master.run("salt", "--timeout=5", *target, "test.ping").stdout

    def _write_pillar(self, settings):
        for name, colour in zip(self.IDS, ("blue", "green"), strict=True):
            pillar = {"consul": self.consul, "colour": colour, **settings}
            (self.folder / f"pillar/{name}.sls").write_text(json.dumps(pillar))

    def use(self, mode="consul", options=(), **pillar):
        """Give the minions this mode, these other consul_mine options, and this pillar."""
        settings = {"consul_mine": {"mode": mode, **dict(options)}, **pillar}
        if settings != self._pillar:
            self._write_pillar(settings)
            self.everywhere("saltutil.refresh_pillar", wait=True, timeout=PATIENCE)
            self._pillar = settings

    def salt(self, target, function, *args, flags=(), **kwargs):
        return self.master.run("salt", *flags, target, function, *words(args, kwargs))

    def _succeed(self, minions, function, args, kwargs):
        print(json.dumps([minions, function, words(args, kwargs)]), file=self.client.stdin, flush=True)
        replies = json.loads(self.client.stdout.readline())
        assert all(replies.get(name) and replies[name]["retcode"] == 0 for name in minions), replies
        return {name: reply["ret"] for name, reply in replies.items()}

    def everywhere(self, function, *args, **kwargs):
        return self._succeed(
            [name for name in self.IDS if self.daemons[name].running], function, args, kwargs
        )

    def each(self, *calls, on="web1"):
        """The results of several calls, each (function, *args), made in one job."""
        template = "{{ [" + ", ".join(_in_jinja(*call) for call in calls) + "] | json }}"
        return self.call(
            "slsutil.renderer", on=on, string=json.dumps(template), default_renderer="jinja|json"
        )

    def call(self, function, *args, on="web1", **kwargs):
        return self._succeed([on], function, args, kwargs)[on]

    def apply(self, sls, on="web1", **pillar):
        return self.salt(on, "state.apply", sls, saltenv="tests", queue=True, pillar=pillar)

    def salt_run(self, function, *args, **kwargs):
        return self.master.run("salt-run", function, *words(args, kwargs))

    @contextmanager
    def other_hosts(self, *lines):
        """Hosts from fleet-sim, which the master does not know. Consul forgets them afterwards."""
        fleet = self.mine.fleet(list(lines))
        try:
            yield
        finally:
            fleet.stop()
            self.mine.query("forget", *(line["id"] for line in lines))

    def recorded(self, what):
        """The lines of "arguments" or "imports"."""
        return (self.folder / what).read_text().splitlines()

    def events(self):
        """The engine's events so far, as the reactor saw them."""
        file = self.master.folder / "events"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [json.loads(line) for line in lines]

    def next_event(self, seen, **fields):
        """Wait for an event with these fields, past the first `seen`."""

        def matching():
            return [event for event in self.events()[seen:] if fields.items() <= event.items()]

        return wait_for(matching, PATIENCE, f"an event with {fields}")[0]
