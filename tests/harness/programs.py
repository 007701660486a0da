"""Our own programs, pointed at one Consul."""

import json

from harness.consul import Consul
from harness.process import BIN, Daemon, clean_env, run, wait_for


def host(host_id, value=True, **grains):
    """A line for fleet-sim, with one function, `f`."""
    return {"id": host_id, "grains": {"id": host_id, **grains}, "mine": {"f": value}}


class Agent(Daemon):
    """An agent with its own config, state and Salt folders. `config` is its agent.yaml."""

    def __init__(self, folder, host_id, env, flags=(), wrapper=(), programs=BIN, **config):
        self.id, self.folder, self.program = host_id, folder, programs / "consul-mine-agent"
        self.state_dir, self.salt_dir = folder / "state", folder / "salt"
        self.config_file = folder / "agent.yaml"
        self.salt_dir.mkdir(parents=True, exist_ok=True)
        self.configure(**config)
        command = [*wrapper, self.program, "run", "--config", self.config_file, *flags]
        super().__init__([*command, "--state-dir", self.state_dir], folder / "agent", env)

    def configure(self, **config):
        defaults = {"id": self.id, "ttl": "10s", "salt_config_dir": str(self.salt_dir)}
        self.config_file.write_text(json.dumps({**defaults, **config}, ensure_ascii=False))

    def ask(self, *words, **options):
        """Run a subcommand that talks to this agent."""
        return run(self.program, *words, "--state-dir", self.state_dir, env=self.env, **options)

    def wait_until_published(self, timeout=20):
        """With its default functions, which miss the first publication on a busy machine."""

        def has_run_them():
            functions = json.loads(self.ask("status", "--out=json").stdout or "{}").get("functions", {})
            return "pending" not in (functions.get("test.ping"), functions.get("network.ip_addrs"))

        def healthy():
            assert self.running, self.log
            return has_run_them() and self.ask("status").returncode == 0

        wait_for(healthy, timeout, f"the agent of {self.id} to publish")
        return self


class Mine:
    """A Consul, and whatever is started against it. Leaving the `with` block ends them all."""

    def __init__(self, folder, **consul_options):
        self.folder, self._daemons = folder, []
        self.consul = Consul(folder / "consul", **consul_options)

    def __enter__(self):
        try:
            self.start(self.consul)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for daemon in reversed(self._daemons):
            daemon.kill()

    def env(self, **extra):
        token = {"CONSUL_HTTP_TOKEN": self.consul.token} if self.consul.token else {}
        return clean_env(**{"CONSUL_HTTP_ADDR": self.consul.url, **token, **extra})

    def start(self, daemon):
        """Start a daemon that is to end with this mine."""
        self._daemons.append(daemon)
        return daemon.start()

    def _scratch(self, kind):
        return self.folder / f"{kind}-{len(self._daemons)}"

    def agent(self, host_id, wait=True, env=None, flags=(), **config):
        agent = self.start(Agent(self._scratch("agent"), host_id, env or self.env(), flags, **config))
        return agent.wait_until_published() if wait else agent

    def fleet(self, hosts, *flags, timeout=120, programs=BIN):
        """Publish hosts through fleet-sim: a file, or a list of {"id", "grains", "mine"}."""
        name = self._scratch("fleet")
        if isinstance(hosts, list):
            name.with_suffix(".jsonl").write_text("".join(json.dumps(host) + "\n" for host in hosts))
            hosts = name.with_suffix(".jsonl")
        sim = self.start(Daemon([programs / "fleet-sim", hosts, *flags], name, self.env()))
        wait_for(lambda: "ready" in sim.out or not sim.running, timeout, "fleet-sim to publish")
        assert sim.running, sim.log
        return sim

    def watch(self, *words, env=None):
        command = [BIN / "consul-mine", "watch", *words]
        return self.start(Daemon(command, self._scratch("watch"), env or self.env()))

    def query(self, *words, env=None, **options):
        return run(BIN / "consul-mine", *words, env=env or self.env(), **options)

    def _answer(self, *words):
        done = self.query("--min-hosts", "0", *words)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def get(self, *words):
        return self._answer("get", *words)

    def hosts(self, *words):
        return self._answer("hosts", *words)

    def grains(self, *words):
        return self._answer("grains", *words)
