"""The cluster's image, built on local stand-ins for the official ones, so that no registry is needed."""

import shutil
import ssl
import sys
import tarfile
import tempfile
from pathlib import Path

from cluster.docker import compose_command, docker
from harness import BIN, ROOT, TOOLS, clean_env, run

IMAGE = "consul-mine-test/cluster"
BASE = "consul-mine-test/base"
STAND_INS = {
    "BASE_IMAGE": BASE,
    "CONSUL_IMAGE": "consul-mine-test/consul",
    "RUST_IMAGE": "consul-mine-test/programs",
}
# To ask Consul, to cut links, and to try the packages. A layer of their own would take far longer to build.
TEST_TOOLS = ["curl", "nftables", "dbus", "rpm", "systemd"]
BUILD_TIMEOUT = 900


def build_salt_layers():
    """Those that hold none of our code."""
    build_debian(BASE, "bookworm", TEST_TOOLS)
    arguments = [f"--build-arg={name}={image}" for name, image in STAND_INS.items()]
    options = ["--force-rm", "--target=salt", "--tag=consul-mine-test/salt", "--file=cluster/Dockerfile"]
    docker("build", *options, *arguments, "cluster", cwd=ROOT, timeout=BUILD_TIMEOUT)


def build_cluster_image():
    build(STAND_INS["CONSUL_IMAGE"], "FROM scratch\nCOPY consul /bin/", TOOLS / "bin" / "consul")
    build(
        STAND_INS["RUST_IMAGE"],
        f"FROM {BASE}\nCOPY consul-mine consul-mine-agent /programs/",
        BIN / "consul-mine",
        BIN / "consul-mine-agent",
    )
    env = clean_env(CLUSTER_IMAGE=IMAGE, **STAND_INS)
    done = run(*compose_command(), "build", cwd=ROOT, env=env, timeout=BUILD_TIMEOUT)
    assert done.returncode == 0, done.stdout + done.stderr


def build(tag, dockerfile, *files):
    with tempfile.TemporaryDirectory() as context:
        Path(context, "Dockerfile").write_text(dockerfile)
        for file in files:
            shutil.copy(file, context)
        docker("build", "--force-rm", "--tag", tag, context, timeout=BUILD_TIMEOUT)


def build_debian(tag, suite, packages):
    """Like debian:SUITE-slim, with Python's installers trusting what this machine trusts."""
    if docker("image", "inspect", tag, check=False).returncode == 0:
        return
    with tempfile.TemporaryDirectory() as folder:
        rootfs = Path(folder, "rootfs.tar")
        options = ["--variant=minbase", '--aptopt=Acquire::Languages "none"']
        options += [f"--include={package}" for package in packages]
        done = run("mmdebstrap", *options, suite, rootfs, timeout=BUILD_TIMEOUT)
        assert done.returncode == 0, done.stderr
        with tarfile.open(rootfs, "a", dereference=True) as archive:
            archive.add(ssl.get_default_verify_paths().cafile, "./etc/host-ca.pem")
        trust = "ENV PIP_CERT=/etc/host-ca.pem SSL_CERT_FILE=/etc/host-ca.pem"
        docker("import", "--change", trust, rootfs, tag, timeout=BUILD_TIMEOUT)


if __name__ == "__main__":
    {"salt": build_salt_layers, "cluster": build_cluster_image}[sys.argv[1]]()
