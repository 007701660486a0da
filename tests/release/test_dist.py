"""What `make dist` writes, on an old glibc and on the other processor."""

import json
import re
import tarfile
import uuid

import pytest

from cluster import images
from cluster.docker import Container, docker
from harness import ROOT, TOOLS, Agent, run, wait_for

DIST = ROOT / "dist"
VERSION = run(ROOT / "packaging/version").stdout.strip()
PROCESSORS = {"x86_64": "amd64", "aarch64": "arm64"}
QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]


def unpack(name, folder):
    with tarfile.open(DIST / f"{name}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / name


def test_the_checksums_cover_every_file():
    checked = run("sha256sum", "--check", "SHA256SUMS", cwd=DIST)
    assert checked.returncode == 0, checked.stdout
    expected = {f"consul-mine-formula-{VERSION}.tar.gz", f"saltext_consul_mine-{VERSION}-py3-none-any.whl"}
    for cpu, debian in PROCESSORS.items():
        expected.add(f"consul-mine_{VERSION}-1_{debian}.deb")
        expected.add(f"consul-mine-{VERSION}-1.{cpu}.rpm")
        expected.add(f"consul-mine-{VERSION}-{cpu}-linux.tar.gz")
    assert set(re.findall(r"^(.*): OK$", checked.stdout, re.M)) == expected


def test_the_formula_has_files_in_place_of_links(tmp_path):
    formula = unpack(f"consul-mine-formula-{VERSION}", tmp_path)
    assert [path for path in formula.rglob("*") if path.is_symlink()] == []
    assert (formula / "_modules/mine.py").read_text() == (ROOT / "states/_modules/mine.py").read_text()


@pytest.mark.parametrize("cpu", PROCESSORS)
def test_the_programs_use_the_hosts_resolver_and_need_no_glibc_past_2_28(cpu, tmp_path):
    programs = unpack(f"consul-mine-{VERSION}-{cpu}-linux", tmp_path) / "usr/bin"
    for program in programs.iterdir():
        symbols = run("readelf", "--wide", "--dyn-syms", program).stdout
        assert "getaddrinfo@GLIBC" in symbols
        assert max(int(minor) for minor in re.findall(r"@GLIBC_2\.(\d+)", symbols)) <= 28
    requires = run(
        "rpm", "--query", "--package", "--requires", DIST / f"consul-mine-{VERSION}-1.{cpu}.rpm"
    ).stdout
    assert max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", requires)) <= 28


def test_the_arm64_programs_publish_answer_and_withdraw(mine, tmp_path):
    programs = unpack(f"consul-mine-{VERSION}-aarch64-linux", tmp_path) / "usr/bin"
    config = {"grains": {"role": "web"}, "remember": True}
    agent = mine.start(
        Agent(tmp_path / "agent", "arm1", mine.env(), wrapper=QEMU, programs=programs, **config)
    )

    def get(*flags):
        target = ["-C", "G@role:web and G@cpuarch:aarch64"]
        done = run(*QEMU, programs / "consul-mine", "get", *target, "test.ping", *flags, env=mine.env())
        assert done.returncode == 0, done.stderr + agent.log
        return json.loads(done.stdout)

    assert get("--wait=60s") == {"arm1": True}
    assert agent.stop() == 0
    assert (get("--min-hosts=0"), get("--include-down")) == ({}, {"arm1": True})


def test_the_deb_installs_and_does_the_main_job_on_debian_11():
    host = Container(f"consul-mine-test-debian11-{uuid.uuid4().hex[:8]}")
    base, image = "consul-mine-test/debian11-base", "consul-mine-test/debian11"
    images.build_debian(base, "bullseye", ["procps"])
    dockerfile = f"""
        FROM {base}
        COPY consul *.deb /opt/
        RUN dpkg --install /opt/*.deb"""
    images.build(image, dockerfile, TOOLS / "bin/consul", DIST / f"consul-mine_{VERSION}-1_amd64.deb")
    consul = ["/opt/consul", "agent", "-dev", "-bind=127.0.0.1", "-hcl=disable_update_check = true"]
    options = ["--network=none", "--hostname=old", "--add-host=old.example.test old:127.0.0.2"]
    docker("run", "--detach", f"--name={host.name}", *options, image, *consul)
    try:
        docker("exec", "--detach", host.name, "consul-mine-agent", "run", "--id=old", "--grain=role=web")
        wait_for(lambda: host.succeeds("consul-mine-agent", "status"), 90, "the agent to publish", every=0.5)
        answer = host.out("consul-mine", "get", "-C", "G@role:web and G@osrelease:11", "test.ping")
        assert json.loads(answer) == {"old": True}
        grains = json.loads(host.out("consul-mine", "grains", "old", "fqdn"))
        assert grains == {"old": {"fqdn": host.out("hostname", "--fqdn")}}
    finally:
        docker("rm", "--force", host.name)
