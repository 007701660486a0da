"""A copy of docker-compose.yml's cluster, with a project name and a network of its own."""

import ipaddress
import json
import random
import uuid

from cluster.docker import PolledContainer, compose_command, docker
from cluster.images import BASE, IMAGE
from harness import ROOT, clean_env, run, wait_for

TTL = 10
SERVERS = ["server1", "server2", "server3"]
HOSTS = ["db1", "web1", "web2"]
CURL = (
    'exec curl --silent --fail --max-time 5 --header "X-Consul-Token: $(cat /secrets/token)" '
    '--cacert /secrets/ca.pem --cert /secrets/cert.pem --key /secrets/key.pem "$@"'
)


class Node(PolledContainer):
    def consul(self, method, path, body=None):
        """Call this node's own Consul with this node's token. Any failure gives None."""
        words = ["--request", method, f"https://127.0.0.1:8501/v1/{path}"]
        words += ["--data", json.dumps(body)] if body else []
        done = self.run("sh", "-c", CURL, "curl", *words, check=False)
        return json.loads(done.stdout) if done.returncode == 0 else None

    def restart_client(self):
        """A Consul client leaves the cluster on SIGTERM."""
        # Consul 1.7 now and then panics as it starts. Supervisor then tries again.
        assert "consul: stopped" in self.out("supervisorctl", "restart", "consul", check=False)
        wait_for(lambda: self.consul("GET", "status/leader"), 90, "a rejoin", every=0.5)

    def drop(self, match):
        """Drop the packets that an nft expression matches, in both directions, except on loopback."""
        chains = [
            f'chain {hook} {{ type filter hook {hook} priority 0; {interface} != "lo" {match} drop; }}'
            for hook, interface in [("input", "iifname"), ("output", "oifname")]
        ]
        self._nft("table inet fault {\n" + "\n".join(chains) + "\n}")

    def heal(self):
        self._nft("delete table inet fault")

    def _nft(self, rules):
        docker("run", "--rm", f"--network=container:{self.name}", "--cap-add=NET_ADMIN", BASE, "nft", rules)


class Cluster:
    def __init__(self, acls="deny"):
        self.project = f"consul-mine-test-{uuid.uuid4().hex[:8]}"
        self.net = _free_net()
        self.env = clean_env(
            COMPOSE_PROJECT_NAME=self.project,
            COMPOSE_HTTP_TIMEOUT=300,
            CLUSTER_IMAGE=IMAGE,
            CLUSTER_NET=self.net,
            CLUSTER_ACLS=acls,
            MINE_TTL=f"{TTL}s",
        )
        self._nodes = {}

    def compose(self, *words):
        done = run(*compose_command(), *words, cwd=ROOT, env=self.env, timeout=400)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def up(self):
        self.compose("up", "--detach", "--no-build")
        label = "com.docker.compose"
        listing = f'{{{{.Label "{label}.service"}}}} {{{{.Names}}}}'
        rows = docker("ps", "--all", f"--filter=label={label}.project={self.project}", "--format", listing)
        self._nodes = {service: Node(name) for service, name in map(str.split, rows.stdout.splitlines())}

    def down(self):
        self.compose("down", "--volumes", "--timeout", "0")

    def logs(self):
        return self.compose("logs", "--no-color", "--tail", "40")

    def __getitem__(self, service):
        return self._nodes[service]

    def each(self, verb, *services):
        """Have Docker kill, stop, start, pause or unpause these services."""
        docker(verb, *(self[service].name for service in services))

    def address(self, service):
        return self[service].inspect("range .NetworkSettings.Networks}}{{.IPAddress}}{{end")

    def query(self, *words):
        """Ask on the master, which has a reader's token and runs no agent."""
        return self["master"].run("consul-mine", *words, check=False)

    def answer(self, *words):
        done = self.query(*words, "--min-hosts", "0", "--timeout", "3s")
        return json.loads(done.stdout) if done.returncode == 0 else None

    def leader(self):
        """The leader, once all three servers vote and are up to date, so that one may fail."""

        def healthy_leader():
            health = self["server1"].consul("GET", "operator/autopilot/health")
            if health and health["Healthy"] and health["FailureTolerance"] == 1:
                return next(server["Name"] for server in health["Servers"] if server["Leader"])

        return wait_for(healthy_leader, 120, "three healthy servers", every=1)

    def entries(self):
        """{key: entry} of the whole mine."""
        found = wait_for(lambda: self["server1"].consul("GET", "kv/mine/?recurse"), 60, "keys", every=1)
        return {entry["Key"]: entry for entry in found}

    def tenures(self):
        """These stay the same only if no key went away, even at a moment when nobody could read."""
        entries = self.entries().items()
        return {
            key: (own.get("Session"), own["CreateIndex"]) for key, own in entries if "/returned/" not in key
        }

    def values(self):
        """Those of the keys that do not depend on the session, or on how it began."""
        others = ("mine/hosts/", "mine/manifests/", "mine/returned/")
        return {key: entry["Value"] for key, entry in self.entries().items() if not key.startswith(others)}

    def wait_until_well(self):
        self.leader()
        for host in HOSTS:
            status = ["consul-mine-agent", "status"]
            wait_for(lambda h=host, s=status: self[h].succeeds(*s), 120, f"{host} to publish", every=1)
        wait_for(lambda: self.answer("hosts") == HOSTS, 60, "every host to be read", every=1)

    def wait_for_minions(self):
        """A minion's first report changes keys that the tests compare."""

        def all_reported():
            words = ["--static", "--out=json", "--timeout=20", "*", "mine.update"]
            done = self["master"].run("salt", *words, check=False)
            return done.returncode == 0 and sorted(json.loads(done.stdout)) == HOSTS

        wait_for(lambda: self.answer("hosts") == HOSTS, 240, "every agent to publish", every=1)
        wait_for(all_reported, 240, "every minion to report to its agent", every=2)


def _free_net():
    """The first three octets of a /24 that no Docker network and no route of this machine uses."""
    routes = json.loads(run("ip", "-json", "-4", "route").stdout)
    taken = [ipaddress.ip_network(route["dst"]) for route in routes if route["dst"] != "default"]
    nets = [f"{start}.{third}" for start in ("172.29", "10.229") for third in range(100, 250)]
    free = [net for net in nets if not any(map(ipaddress.ip_network(f"{net}.0/24").overlaps, taken))]
    return random.SystemRandom().choice(free)
