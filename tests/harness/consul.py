"""A real Consul on free loopback ports."""

import base64
import functools
import json
import re
import shutil
import urllib.error
import urllib.request
import uuid

from harness.process import TOOLS, Daemon, free_port, run, wait_for

CONSUL = TOOLS / "bin" / "consul"
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@functools.cache
def consul_version():
    return tuple(map(int, re.search(r"v(\d+)\.(\d+)", run(CONSUL, "version").stdout).groups()))


def unused_ports(version):
    """Each listener that is on by default, and that would make two servers collide. Consul refuses a port
    that it does not know."""
    names = ["dns", "serf_wan", "grpc", *(["grpc_tls"] if version >= (1, 14) else [])]
    return dict.fromkeys(names, -1)


def management_token_key(version):
    return "initial_management" if version >= (1, 11) else "master"


class Consul(Daemon):
    """One server that keeps its data across restarts. `config` is laid over its configuration.

    With `primary`, it is a secondary datacenter that replicates the ACLs of that Consul.
    """

    def __init__(self, folder, acl=False, primary=None, **config):
        folder.mkdir(parents=True, exist_ok=True)
        self.data_dir = folder / "data"
        self.token = str(uuid.uuid4()) if acl else None
        self.ports = {name: free_port() for name in ("http", "serf_lan", "server")}
        self.ports |= unused_ports(consul_version()) | config.pop("ports", {})
        self.url = f"http://127.0.0.1:{self.ports['http']}"
        settings = {
            "server": True,
            "node_name": "server",
            "data_dir": str(self.data_dir),
            "bind_addr": "127.0.0.1",
            "client_addr": "127.0.0.1",
            "ports": self.ports,
            "disable_update_check": True,
            "disable_coordinates": True,
            "performance": {"raft_multiplier": 1},
            "log_level": "warn",
            **config,
        }
        if settings["server"]:
            settings["bootstrap"] = True
        if acl:
            tokens = {management_token_key(consul_version()): self.token, "agent": self.token}
            settings["acl"] = {"enabled": True, "default_policy": "deny", "tokens": tokens}
        if primary:
            self.token = primary.token
            settings["primary_datacenter"] = primary.call("GET", "catalog/datacenters")[0]
            settings["retry_join_wan"] = [f"127.0.0.1:{primary.ports['serf_wan']}"]
            settings["acl"] |= {
                "enable_token_replication": True,
                "tokens": dict.fromkeys(["agent", "replication"], self.token),
            }
        self.node = settings["node_name"]
        (folder / "consul.json").write_text(json.dumps(settings))
        super().__init__([CONSUL, "agent", "-config-file", folder / "consul.json"], folder / "consul")

    def start(self):
        super().start()
        wait_for(self._ready, 60, "Consul to elect a leader and register its node")
        return self

    def _ready(self):
        assert self.running, self.out + self.log
        try:
            return self.call("GET", f"catalog/node/{self.node}?consistent")
        except OSError:
            return False

    def wipe(self):
        """Come back on the same ports with no data."""
        self.kill()
        shutil.rmtree(self.data_dir)
        self.start()

    def call(self, method, path, body=None, raw=False):
        """Call /v1/PATH with full rights. A 404 gives None."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"X-Consul-Token": self.token} if self.token else {}
        request = urllib.request.Request(f"{self.url}/v1/{path}", data, headers, method=method)
        try:
            with _direct.open(request, timeout=60) as reply:
                content = reply.read()
        except urllib.error.HTTPError as error:
            if error.code == 404:
                return None
            raise
        return content if raw else json.loads(content or "null")

    def entries(self, prefix="mine/"):
        """{key: entry} under a prefix, each Value as bytes."""
        found = self.call("GET", f"kv/{prefix}?recurse") or []
        return {e["Key"]: {**e, "Value": base64.b64decode(e["Value"] or "")} for e in found}

    def sessions(self):
        return {session["ID"]: session for session in self.call("GET", "session/list")}

    def raft_index(self):
        return int(self.call("GET", "agent/self")["Stats"]["raft"]["last_log_index"])

    def new_token(self, rules):
        """The secret of a new token with these ACL rules."""
        policy = self.call("PUT", "acl/policy", {"Name": f"p-{uuid.uuid4()}", "Rules": rules})
        return self.call("PUT", "acl/token", {"Policies": [{"ID": policy["ID"]}]})["SecretID"]
