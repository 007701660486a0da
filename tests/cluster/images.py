"""The cluster's image, built on local stand-ins for the official ones, so that no registry is needed."""

import contextlib
import fcntl
import shutil
import ssl
import tarfile
import tempfile
from pathlib import Path

from cluster.docker import compose_command, docker
from harness import BIN, ROOT, TOOLS, clean_env, run

IMAGE = "consul-mine-test/cluster"
DEBIAN = "consul-mine-test/debian:bookworm"
STAND_INS = {
    "BASE_IMAGE": DEBIAN,
    "CONSUL_IMAGE": "consul-mine-test/consul",
    "RUST_IMAGE": "consul-mine-test/programs",
}
BUILD_TIMEOUT = 900


def build_base_image():
    """The layers that hold none of our code."""
    with _one_builder():
        debian("bookworm")
        arguments = [f"--build-arg={name}={image}" for name, image in STAND_INS.items()]
        options = ["--force-rm", "--target=salt", "--tag=consul-mine-test/salt", "--file=cluster/Dockerfile"]
        docker("build", *options, *arguments, "cluster", cwd=ROOT, timeout=BUILD_TIMEOUT)


def build_cluster_image():
    with _one_builder():
        debian("bookworm")
        build(STAND_INS["CONSUL_IMAGE"], "FROM scratch\nCOPY consul /bin/", TOOLS / "bin" / "consul")
        build(
            STAND_INS["RUST_IMAGE"],
            f"FROM {DEBIAN}\nCOPY consul-mine consul-mine-agent /programs/",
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


def debian(suite):
    """Like debian:SUITE-slim, with nft to cut links, and a pip that trusts what this machine trusts."""
    tag = f"consul-mine-test/debian:{suite}"
    if docker("image", "inspect", tag, check=False).returncode == 0:
        return tag
    with tempfile.TemporaryDirectory() as folder:
        rootfs = Path(folder, "rootfs.tar")
        options = ["--variant=minbase", "--include=nftables", '--aptopt=Acquire::Languages "none"']
        done = run("mmdebstrap", *options, suite, rootfs, timeout=BUILD_TIMEOUT)
        assert done.returncode == 0, done.stderr
        with tarfile.open(rootfs, "a", dereference=True) as archive:
            archive.add(ssl.get_default_verify_paths().cafile, "./etc/host-ca.pem")
        docker("import", "--change", "ENV PIP_CERT=/etc/host-ca.pem", rootfs, tag, timeout=BUILD_TIMEOUT)
    return tag


@contextlib.contextmanager
def _one_builder():
    """Parallel test workers take turns, and the later ones find every layer cached."""
    with (TOOLS / "images.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


if __name__ == "__main__":
    build_base_image()
