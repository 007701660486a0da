import pytest

from harness import BIN, ROOT, clean_env, run


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    """package("deb" or "rpm", revision) builds one as `make` does, and gives its path."""
    built, home = {}, tmp_path_factory.mktemp("home")
    (home / ".rpmmacros").write_text("%_binary_payload w0.gzdio\n")
    uncompressed = clean_env(DPKG_DEB_COMPRESSOR_LEVEL=0, HOME=home)

    def build(kind, revision=1):
        if (kind, revision) not in built:
            folder = tmp_path_factory.mktemp(kind)
            done = run(ROOT / "packaging" / kind / "build", BIN, folder, revision, env=uncompressed)
            assert done.returncode == 0, done.stdout + done.stderr
            (built[kind, revision],) = folder.iterdir()
        return built[kind, revision]

    return build
