"""Where the make targets get their Consul from."""

import hashlib
import platform
import shutil
import zipfile

import pytest

from harness import ROOT, TOOLS, run

SCRIPT = ROOT / "scripts/install-consul"
NEEDED = ["bash", "mkdir", "uname", "mktemp", "rm", "curl", "grep", "sha256sum", "install", "ln", "realpath"]


@pytest.fixture
def bare(tmp_path):
    """The environment of a machine with neither Consul nor conda."""
    (tmp_path / "path").mkdir()
    for program in NEEDED:
        (tmp_path / "path" / program).symlink_to(shutil.which(program))
    (tmp_path / "path/python3").symlink_to((TOOLS / "python/bin/python3").resolve())
    return {"PATH": str(tmp_path / "path"), "CONSUL_RELEASES": tmp_path.as_uri(), "CONSUL_VERSION": "9"}


def test_consul_bin_comes_first(bare, tmp_path):
    assert (
        run(SCRIPT, tmp_path / "bin", env={**bare, "CONSUL_BIN": str(TOOLS / "bin/consul")}).returncode == 0
    )
    assert (tmp_path / "bin/consul").samefile(TOOLS / "bin/consul")


@pytest.mark.parametrize("is_intact", [True, False])
def test_a_release_is_checked_against_its_checksum(bare, tmp_path, is_intact):
    folder = tmp_path / "consul/9"
    folder.mkdir(parents=True)
    release = folder / f"consul_9_linux_{'amd64' if platform.machine() == 'x86_64' else 'arm64'}.zip"
    with zipfile.ZipFile(release, "w") as archive:
        archive.writestr("consul", "a release")
    checksum = hashlib.sha256(release.read_bytes() if is_intact else b"").hexdigest()
    (folder / "consul_9_SHA256SUMS").write_text(f"{'0' * 64}  other.zip\n{checksum}  {release.name}\n")
    done = run(SCRIPT, tmp_path / "bin", env=bare)
    assert (done.returncode == 0, (tmp_path / "bin/consul").exists()) == (is_intact, is_intact), done.stderr
