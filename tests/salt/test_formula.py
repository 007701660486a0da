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

from harness import BIN, ROOT, clean_env, run, wait_for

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


@pytest.fixture
def family(version):
    """Each version of Salt takes one of the two ways to install."""
    return "Debian" if version == "3006" and shutil.which("dpkg-deb") else "Other"


@pytest.fixture
def dist(family, tmp_path):
    """Pillar's `package`, for a folder on a web server that is laid out as `make dist` does it."""
    version, folder = run("consul-mine-agent", "--version").stdout.split()[1], tmp_path / "dist"
    folder.mkdir()
    (pack_deb if family == "Debian" else pack_tarball)(stage(tmp_path / "root"), folder, version)
    [file] = folder.iterdir()
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    (folder / "SHA256SUMS").write_text(f"{'0' * 64}  other.rpm\n{digest}  {file.name}\n")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"folder": f"http://127.0.0.1:{server.server_port}/", "version": version}
        server.shutdown()


@pytest.fixture
def sandbox(version, tmp_path):
    with Sandbox(tmp_path, version) as made:
        yield made
        pid = made.path("/var/lib/consul-mine-agent.pid")
        if pid.exists():
            os.kill(int(pid.read_text()), signal.SIGKILL)


@needs_root
def test_a_new_minions_first_highstate_installs_the_agent_and_uses_it(
    version, guarded, sandbox, family, dist, tmp_path
):
    guarded.fleet([{"id": "web1", "grains": {"role": "web"}, "mine": {"network.ip_addrs": ["10.0.0.1"]}}])
    token = guarded.consul.new_token(
        'key_prefix "mine/" { policy = "write" }\nsession_prefix "" { policy = "write" }'
    )
    consul = {"consul": {"address": guarded.consul.url}}
    settings = {
        "mode": "consul",
        "token": token,
        "package": dist,
        "agent": {"id": "solo", **consul},
        "query": consul,
        "hosts": {"tgt": "role:web", "tgt_type": "grain"},
        "present": {"release": {"value": 7}},
    }
    minion = Masterless(
        version,
        tmp_path / "m",
        {**clean_env(), "PATH": "/usr/sbin:/usr/bin:/bin"},
        [tmp_path / "top", STATES],
        grains={"os_family": family},
        module_dirs=[str(HERE / "modules")],
        providers={"service": "plain_service"},
    )
    wrap(minion, sandbox.enter)
    for folder, names in [
        (tmp_path / "top", ["consul_mine.bootstrap", "consul_mine.populate", "consul_mine.examples.hosts"]),
        (minion.folder / "p", ["mine"]),
    ]:
        folder.mkdir()
        (folder / "top.sls").write_text(json.dumps({"base": {"*": names}}))
    pillar = minion.folder / "p/mine.sls"
    pillar.write_text(json.dumps({"consul_mine": settings}))
    sandbox.path("/etc/consul-mine").mkdir()
    sandbox.path("/etc/consul-mine/query.yaml").write_text("nodegroups: {all: '*'}\n")

    assert "install the consul-mine package" in failure(minion.salt_call("state.apply", test=True))
    assert not sandbox.path("/usr/bin/consul-mine").exists()

    first = minion.salt_call("state.apply")
    answer(first)
    assert "10.0.0.1 web1\n" in sandbox.path("/etc/hosts").read_text()
    assert guarded.get("solo", "release") == {"solo": 7}
    assert json.loads(sandbox.run("/usr/bin/consul-mine", "hosts", "-N", "all")) == ["solo", "web1"]
    assert sandbox.path("/etc/consul-mine/token").read_text().strip() == token
    assert sandbox.path("/etc/consul-mine/token").stat().st_mode & 0o777 == 0o600

    # A pillar that lacks the token changes nothing, and a new token shows in no output.
    pillar.write_text(json.dumps({"consul_mine": {**settings, "token": None}}))
    assert [name for name, (_, changes) in outcomes(minion.call("state.apply")).items() if changes] == []
    pillar.write_text(json.dumps({"consul_mine": {**settings, "token": guarded.consul.token}}))
    rotated = minion.salt_call("state.apply", "consul_mine")
    assert [name for name, (_, changes) in outcomes(answer(rotated)["local"]).items() if changes] == [
        "consul-mine-token"
    ]
    shown = first.stdout + first.stderr + rotated.stdout + rotated.stderr
    assert token not in shown and guarded.consul.token not in shown
    agent_config = yaml.safe_load(sandbox.path("/etc/consul-mine/agent.yaml").read_text())
    assert agent_config["consul"]["token_file"] == "/etc/consul-mine/token"

    minion.call("state.apply", "consul_mine.clean")
    wait_for(lambda: guarded.hosts() == ["web1"], what="the host to withdraw")
    assert not any(sandbox.path(file).exists() for file in ("/usr/bin/consul-mine", "/etc/consul-mine/token"))
