"""A minion's files and an agent that asks real Salt about them. No Salt daemon runs."""

import json
import os
import socket
from contextlib import suppress

from harness import Agent, wait_for
from harness.agents import status

from .rig import PATIENCE, Role, words


class MinionHost:
    """Alone under a prefix. Its master is down: a port that takes connections and never answers."""

    def __init__(self, version, folder, store):
        self.store, self.folder, self.prefix = store, folder, folder.name
        self.master = socket.create_server(("127.0.0.1", 0))
        self.master.setblocking(False)
        address = {"master": "127.0.0.1", "master_port": self.master.getsockname()[1]}
        self.env = store.env(CONSUL_MINE_PREFIX=self.prefix)
        self.minion = Role(version, folder / "m", "minion", self.env, **address)
        self.write(
            {"etc/salt/pki/minion/minion_master.pub": "a key", "minion.d/id.conf": "id: web1"},
        )
        self.salt_call, self._calls = folder / "salt-call", folder / "calls"
        self._calls.touch()
        self.set_salt_call()
        self.agent = Agent(folder / "agent", None, self.env)
        self.configure()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.agent.running:
            self.agent.stop()
        self.master.close()

    def configure(self, **config):
        salt = {"salt_config_dir": str(self.minion.folder), "salt_call": str(self.salt_call)}
        self.agent.configure(**{**salt, "timeout": f"{PATIENCE}s", **config})

    def set_salt_call(self, script=None):
        """What the agent gets for `salt-call`: a shell script, or the real one. Each run is counted."""
        script = script or f'exec {self.minion.bin}/salt-call "$@"'
        new = self.folder / "salt-call.new"
        new.write_text(f"#!/bin/sh\necho >>{self._calls}\n{script}\n")
        new.chmod(0o755)
        new.replace(self.salt_call)

    @property
    def times_asked(self):
        return self._calls.stat().st_size

    def write(self, files):
        """{path in the minion's folder: text, or data for a YAML file, or None to remove it}"""
        for name, content in files.items():
            file = self.minion.folder / name
            file.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                file.unlink()
            else:
                file.write_text(content if isinstance(content, str) else json.dumps(content))

    def start(self):
        self.store.start(self.agent).wait_until_published(PATIENCE)
        return self

    def ask_salt(self, function, *args):
        done = self.minion.run("salt-call", "--local", function, *words(args, {}))
        assert done.returncode == 0, done.stdout + done.stderr
        # A grain module may print before it.
        return json.loads(done.stdout[done.stdout.index("{") :])["local"]

    def query(self, *question):
        return self.store.query(*question, env=self.env)

    def get(self, *question):
        return self.store.get("--prefix", self.prefix, *question)

    def matches(self, compound):
        return bool(self.store.hosts("--prefix", self.prefix, "-C", compound))

    def grains(self):
        return next(iter(self.store.grains("--prefix", self.prefix, "*").values()), {})

    def entries(self):
        return self.store.consul.entries(f"{self.prefix}/")

    def wait_for_match(self, compound):
        wait_for(lambda: self.matches(compound), PATIENCE, f"a match of {compound}", every=0.25)

    def wait_for_problem(self, cause):
        def problems():
            assert self.agent.running, self.agent.log
            return json.dumps(status(self.agent).get("problems")) + self.agent.ask("status").stderr

        wait_for(lambda: cause in problems(), PATIENCE, f"status to say {cause!r}", every=0.25)

    def has_called_master(self):
        with suppress(BlockingIOError):
            self.master.accept()[0].close()
            return True
        return False


SYNCED_GRAINS = "var/cache/salt/minion/extmods/grains"


def grain_module(expression):
    return f"import os\n\n\ndef give():\n    return {expression}\n"


def files_under(folder):
    """Changes with any write there."""
    paths = [os.path.join(above, name) for above, _, names in os.walk(folder) for name in [".", *names]]
    return {path: os.stat(path).st_ctime_ns for path in paths}
