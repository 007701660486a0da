"""Salt's commands and daemons, each with folders of its own."""

import getpass
import json
import os
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import ROOT, TOOLS, Daemon, run

HERE = Path(__file__).parent
STATES = ROOT / "states"
PATIENCE = 120
ADDRESSES = {"web1": ["127.0.0.11"], "web2": ["127.0.0.12"]}
# These modules are slow to find out whether they can load.
QUICK_START = {"enable_fqdns_grains": False, "disable_modules": ["ansiblegate", "idem", "npm"]}
# A minion of Salt 3008 checks its whole key for each request.
KEY_BITS = {"master": 2048, "minion": 1024}
FEW_WORKERS = {
    "3006": {"worker_threads": 3},
    "3008": {"worker_pools": {"default": {"worker_count": 3, "commands": ["*"]}}},
}
# For slsutil.renderer. sys.list_modules would load every module there is.
HAS_EXTENSION = {
    "string": json.dumps("{{ ('consul_mine.get' in salt) | json }}"),
    "default_renderer": "jinja|json",
}


class Family(Daemon):
    """A daemon that forks, in a process group of its own so that all of it can be killed."""

    def __init__(self, command, name, env=None):
        super().__init__(["setsid", *command], name, env)

    def kill(self):
        if self.process is not None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None


class Named(dict):
    """Keyword arguments, as the last item of a call."""


def answer(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def failure(done):
    """All that a command printed, given that it failed."""
    assert done.returncode != 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def outcomes(states):
    """{state's id: (result, changes)}"""
    return {key.split("_|-")[1]: (state["result"], state["changes"]) for key, state in states.items()}


def in_order(*calls):
    """High data that makes calls, each (function, kwargs), and goes on after one that fails."""
    return {
        str(n): {"module": ["run", {"order": n + 1}, {function: [{k: v} for k, v in kwargs.items()]}]}
        for n, (function, kwargs) in enumerate(calls)
    }


def words(args, kwargs):
    def word(value):
        return value if isinstance(value, str) else json.dumps(value)

    return [*map(word, args), *(f"{key}={word(value)}" for key, value in kwargs.items())]


class Role:
    """The folders and the config of one master or minion."""

    def __init__(self, version, folder, kind, env, **config):
        self.bin, self.folder, self.kind, self.env = TOOLS / f"salt{version}" / "bin", folder, kind, env
        (folder / f"{kind}.d").mkdir(parents=True)
        common = {"root_dir": str(folder), "sock_dir": "s", "user": getpass.getuser()}
        if kind == "master":
            common |= FEW_WORKERS[version]
        (folder / kind).write_text(json.dumps({**common, **QUICK_START, "keysize": KEY_BITS[kind], **config}))

    def run(self, program, *words, env=None):
        command = [self.bin / program, "-c", self.folder, "--out=json", *words]
        return run(*command, env=env or self.env, timeout=2 * PATIENCE, cwd=self.folder)

    def daemon(self):
        command = [self.bin / f"salt-{self.kind}", "-c", self.folder, "--log-level=info"]
        (self.folder / "daemon.log").unlink(missing_ok=True)
        return Family(command, self.folder / "daemon", self.env)

    @contextmanager
    def configured(self, **config):
        """For commands run meanwhile. A running daemon keeps the config that it has."""
        file = self.folder / f"{self.kind}.d" / "test.conf"
        file.write_text(json.dumps(config))
        try:
            yield
        finally:
            file.unlink()


class Masterless(Role):
    def __init__(self, version, folder, env, roots, **config):
        local = {"id": "solo", "file_client": "local", "master_type": "disable"}
        roots = {"file_roots": {"base": list(map(str, roots))}, "pillar_roots": {"base": [str(folder / "p")]}}
        super().__init__(version, folder, "minion", env, **{**local, **roots, **config})

    def salt_call(self, function, *args, **kwargs):
        return self.run("salt-call", function, *words(args, kwargs))

    def call(self, function, *args, **kwargs):
        return answer(self.salt_call(function, *args, **kwargs))["local"]
