"""The formula on a new host. tests/packaging applies it to real packages, under systemd."""

import hashlib
import json
import os
import shutil
import signal
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import yaml

from harness import BIN, ROOT, Mine, clean_env, run, wait_for

from .rig import HERE, STATES, Masterless, answer, failure, outcomes
from .sandbox import Sandbox, needs_root, wrap

PROGRAMS = ("consul-mine", "consul-mine-agent")


@pytest.mark.only_salt("3006")
def test_each_host_picks_its_own_package(version, tmp_path):
    hosts = [
        ("Debian", "amd64", "x86_64", "consul-mine_1.2.3-1_amd64.deb"),
        ("Debian", "arm64", "aarch64", "consul-mine_1.2.3-1_arm64.deb"),
        ("Debian", "armhf", "aarch64", ""),
        ("RedHat", "x86_64", "x86_64", "consul-mine-1.2.3-1.x86_64.rpm"),
        ("Suse", "aarch64", "aarch64", "consul-mine-1.2.3-1.aarch64.rpm"),
        ("Arch", "x86_64", "x86_64", "consul-mine-1.2.3-x86_64-linux.tar.gz"),
        ("Gentoo", "arm64", "aarch64", "consul-mine-1.2.3-aarch64-linux.tar.gz"),
        ("RedHat", "s390x", "s390x", ""),
        ("FreeBSD", "amd64", "amd64", ""),
    ]
    all_grains = [
        {
            "os_family": family,
            "osarch": osarch,
            "cpuarch": cpu,
            "kernel": family if "BSD" in family else "Linux",
        }
        for family, osarch, cpu, _ in hosts
    ]
    pick = '{% import "consul_mine/dist.jinja" as dist with context %}{{ dist.file | json }},'
    (tmp_path / "pick.sls").write_text(
        f"picked: {{test.nop: [files: [{{% for grains in {all_grains} %}}{pick}{{% endfor %}}]]}}"
    )
    minion = Masterless(version, tmp_path / "m", clean_env(), [tmp_path, STATES])
    pillar = {"consul_mine": {"package": {"folder": "salt://dist", "version": "1.2.3"}}}
    [chunk] = minion.call("state.show_low_sls", "pick", pillar=pillar)
    assert chunk["files"] == [file for *_, file in hosts]


def stage(root):
    """A package's files, whose programs lead to the built ones."""
    (root / "usr/bin").mkdir(parents=True)
    for program in PROGRAMS:
        (root / "usr/bin" / program).write_text(f'#!/bin/sh\nexec {BIN / program} "$@"\n')
        (root / "usr/bin" / program).chmod(0o755)
    (root / "usr/lib/systemd/system").mkdir(parents=True)
    shutil.copy(ROOT / "packaging/consul-mine-agent.service", root / "usr/lib/systemd/system")
    return root


def pack_tarball(root, folder, version):
    name = f"consul-mine-{version}-{os.uname().machine}-linux"
    with tarfile.open(folder / f"{name}.tar.gz", "w:gz") as tarball:
        tarball.add(root, name)


def pack_deb(root, folder, version):
    arch = run("dpkg", "--print-architecture").stdout.strip()
    fields = {"Package": "consul-mine", "Version": f"{version}-1", "Architecture": arch}
    (root / "DEBIAN").mkdir()
    (root / "DEBIAN/control").write_text(yaml.safe_dump({**fields, "Maintainer": "none", "Description": "x"}))
    assert run("dpkg-deb", "--build", root, folder).returncode == 0


@pytest.fixture(scope="module")
def family(version):
    """Each version of Salt takes one of the two ways to install."""
    return "Debian" if version == "3006" and shutil.which("dpkg-deb") else "Other"


@pytest.fixture(scope="module")
def dist(family, tmp_path_factory):
    """Pillar's `package`, for a folder on a web server that is laid out as `make dist` does it."""
    version, folder = run("consul-mine-agent", "--version").stdout.split()[1], tmp_path_factory.mktemp("dist")
    (pack_deb if family == "Debian" else pack_tarball)(
        stage(tmp_path_factory.mktemp("root")), folder, version
    )
    [file] = folder.iterdir()
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    (folder / "SHA256SUMS").write_text(f"{'0' * 64}  other.rpm\n{digest}  {file.name}\n")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"folder": f"http://127.0.0.1:{server.server_port}/", "version": version}
        server.shutdown()


class NewHost:
    """A minion whose top file installs the agent, publishes a value, and reads the mine."""

    def __init__(self, version, folder, mine, sandbox, family, dist):
        self.mine, self.sandbox = mine, sandbox
        self.token = mine.consul.new_token(
            'key_prefix "mine/" { policy = "write" }\nsession_prefix "" { policy = "write" }'
        )
        consul = {"consul": {"address": mine.consul.url}}
        self.settings = {
            "mode": "consul",
            "token": self.token,
            "package": dist,
            "agent": {"id": "solo", **consul},
            "public_grains": "shard, cell",
            "query": consul,
            "hosts": {"tgt": "role:web", "tgt_type": "grain"},
            "present": {"release": {"value": 7}},
        }
        self.minion = Masterless(
            version,
            folder / "m",
            {**clean_env(), "PATH": "/usr/sbin:/usr/bin:/bin"},
            [folder / "top", STATES],
            grains={"os_family": family},
            module_dirs=[str(HERE / "modules")],
            providers={"service": "plain_service"},
        )
        wrap(self.minion, sandbox.enter)
        for top, names in [
            (folder / "top", ["consul_mine.bootstrap", "consul_mine.populate", "consul_mine.examples.hosts"]),
            (self.minion.folder / "p", ["mine"]),
        ]:
            top.mkdir()
            (top / "top.sls").write_text(json.dumps({"base": {"*": names}}))
        sandbox.path("/etc/consul-mine").mkdir()
        sandbox.path("/etc/consul-mine/query.yaml").write_text("nodegroups: {all: '*'}\n")

    def apply(self, *sls, test=False, **changed):
        pillar = {"consul_mine": {**self.settings, **changed}}
        (self.minion.folder / "p/mine.sls").write_text(json.dumps(pillar))
        return self.minion.salt_call("state.apply", *sls, test=test)


def changed_by(done):
    return [name for name, (_, changes) in outcomes(answer(done)["local"]).items() if changes]


@pytest.fixture(scope="module")
def new_host(version, family, dist, tmp_path_factory):
    folder = tmp_path_factory.mktemp("h")
    with Mine(tmp_path_factory.mktemp("consul"), acl=True) as mine, Sandbox(folder, version) as sandbox:
        mine.fleet([{"id": "web1", "grains": {"role": "web"}, "mine": {"network.ip_addrs": ["10.0.0.1"]}}])
        yield NewHost(version, folder, mine, sandbox, family, dist)
        pid = sandbox.path("/var/lib/consul-mine-agent.pid")
        if pid.exists():
            os.kill(int(pid.read_text()), signal.SIGKILL)


@pytest.fixture(scope="module")
def dry_run(new_host):
    """What `test=True` printed on the new host, and whether the package was there after it."""
    return new_host.apply(test=True), new_host.sandbox.path("/usr/bin/consul-mine").exists()


@pytest.fixture(scope="module")
def first_highstate(new_host, dry_run):
    done = new_host.apply()
    answer(done)
    return done


@needs_root
def test_a_dry_run_installs_nothing_and_says_what_is_missing(dry_run):
    done, is_installed = dry_run
    assert "install the consul-mine package" in failure(done)
    assert not is_installed


@needs_root
def test_a_new_minions_first_highstate_installs_the_agent_and_uses_it(new_host, first_highstate):
    assert "10.0.0.1 web1\n" in new_host.sandbox.path("/etc/hosts").read_text()
    assert new_host.mine.get("solo", "release") == {"solo": 7}


@needs_root
def test_pillar_is_merged_into_the_programs_configs(new_host, first_highstate):
    sandbox = new_host.sandbox
    assert json.loads(sandbox.run("/usr/bin/consul-mine", "hosts", "-N", "all")) == ["solo", "web1"]
    agent_config = yaml.safe_load(sandbox.path("/etc/consul-mine/agent.yaml").read_text())
    assert agent_config["consul"]["token_file"] == "/etc/consul-mine/token"
    assert agent_config["public_grains"] == ["shard", "cell"]


@needs_root
def test_the_token_is_in_a_closed_file_and_in_no_output(new_host, first_highstate):
    file = new_host.sandbox.path("/etc/consul-mine/token")
    assert (file.read_text().strip(), file.stat().st_mode & 0o777) == (new_host.token, 0o600)
    assert new_host.token not in first_highstate.stdout + first_highstate.stderr


@needs_root
def test_a_pillar_that_lacks_the_token_changes_nothing(new_host, first_highstate):
    assert changed_by(new_host.apply(token=None)) == []


@needs_root
def test_a_new_token_changes_only_its_file_and_shows_in_no_output(new_host, first_highstate):
    tokens = new_host.token, new_host.mine.consul.token
    rotated = new_host.apply("consul_mine", token=tokens[1])
    assert changed_by(rotated) == ["consul-mine-token"]
    assert not any(token in rotated.stdout + rotated.stderr for token in tokens)


@needs_root
def test_clean_withdraws_the_host_and_removes_its_files(new_host, first_highstate):
    """It comes last, since it undoes the first highstate."""
    answer(new_host.apply("consul_mine.clean"))
    wait_for(lambda: new_host.mine.hosts() == ["web1"], what="the host to withdraw")
    for file in ("/usr/bin/consul-mine", "/etc/consul-mine/token"):
        assert not new_host.sandbox.path(file).exists()
