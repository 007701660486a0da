"""A container that boots systemd, with Salt, a Consul of its own and no network but loopback."""

import contextlib
import json
import uuid
from pathlib import Path

from cluster.docker import PolledContainer, docker
from cluster.images import IMAGE
from cluster.reader import Reader
from harness import wait_for

UNIT = "consul-mine-agent.service"


class SystemdHost(PolledContainer):
    def __init__(self):
        super().__init__(f"consul-mine-test-systemd-{uuid.uuid4().hex[:8]}")

    def __enter__(self):
        options = [f"--name={self.name}", "--hostname=box", "--network=none", "--env=container=docker"]
        options += ["--cgroupns=private", "--cap-add=SYS_ADMIN", "--security-opt=apparmor=unconfined"]
        options += ["--tmpfs=/run", "--tmpfs=/run/lock", "--stop-signal=RTMIN+3"]
        options.append(f"--volume={Path(__file__).with_name('systemd')}:/opt/systemd:ro")
        # An --env with no value here, and none in the caller, takes the image's variable away.
        for name in ("HTTP_ADDR", "HTTP_TOKEN_FILE", "CACERT", "CLIENT_CERT", "CLIENT_KEY"):
            options.append(f"--env=CONSUL_{name}")
        docker("run", "--detach", *options, IMAGE, "/opt/systemd/boot-systemd")
        try:
            self.wait_for_boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        print(self.run("journalctl", "--unit", UNIT, "--lines=150", check=False).stdout)
        docker("rm", "--force", self.name)

    def wait_for_boot(self):
        def booted():
            return self.out("systemctl", "is-system-running", check=False) in ("running", "degraded")

        wait_for(booted, 60, "systemd to boot", every=0.5)

    def start_consul(self):
        self.run("systemctl", "start", "consul-for-tests")
        wait_for(lambda: self.hosts() is not None, 60, "Consul", every=0.5)

    def put(self, file):
        docker("cp", file, f"{self.name}:/opt/")
        return f"/opt/{file.name}"

    def salt(self, *words):
        return json.loads(self.out("salt-call", "--local", "--out=json", *words, timeout=300))["local"]

    def systemctl(self, verb):
        self.run("systemctl", verb, UNIT)

    def show(self, setting):
        return self.out("systemctl", "show", "--value", "--property", setting, UNIT)

    def get(self, function):
        return json.loads(self.out("consul-mine", "get", "*", function, "--min-hosts=0"))

    def hosts(self):
        """From Consul itself, since the package may be absent. None while Consul does not answer."""
        done = self.run("consul", "kv", "export", "mine/hosts/", check=False)
        return None if done.returncode else [e["key"].split("/")[-1] for e in json.loads(done.stdout)]

    def wait_until_published(self):
        status = ["consul-mine-agent", "status"]
        wait_for(lambda: self.succeeds(*status), 90, "the agent to publish", every=0.25)

    def placement(self):
        """Changes if the host's data was away for however short a time."""
        lines = self.out("consul", "kv", "get", "-detailed", "mine/data/test.ping/box").splitlines()
        fields = dict(line.split(maxsplit=1) for line in lines)
        return fields["Session"], fields["CreateIndex"]

    @contextlib.contextmanager
    def replaced_with_no_gap(self, folder, new_session=False):
        """The block must put a new process in the agent's place, and no reader may notice."""
        self.wait_until_published()
        pid, placement = self.show("MainPID"), self.placement()
        with Reader(self, folder, "get", "*", "test.ping", pause=0.02) as reader:
            yield
            wait_for(lambda: self.show("MainPID") not in (pid, "0"), 60, "a new process", every=0.25)
            self.wait_until_published()
            reader.wait(lambda read: True, "a last read")
        assert [read for read in reader.reads() if read.answer != {"box": True}] == []
        assert (self.placement() != placement) == new_session
