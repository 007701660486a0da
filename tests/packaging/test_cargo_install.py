"""`cargo install` from a git URL, of the last commit."""

import json

import pytest

from harness import ROOT, Daemon, clean_env, run


@pytest.mark.timeout(900)
def test_the_installed_programs_publish_and_answer(mine, tmp_path):
    install = ["cargo", "install", "--locked", "--git", ROOT.as_uri(), "consul-mine", "consul-mine-agent"]
    # Share the checkout's compiled dependencies, but not its programs, which an install would move away.
    env = clean_env(CARGO_BUILD_BUILD_DIR=ROOT / "target", CARGO_TARGET_DIR=tmp_path / "target")
    # Cargo takes files in its git cache to be unchanged, so it would reuse our crates from an earlier commit.
    cleaned = run("cargo", "clean", "--workspace", "--profile", "dev", "--locked", cwd=ROOT)
    assert cleaned.returncode == 0, cleaned.stderr
    # One package alone has other features than the workspace, so some dependencies are compiled again.
    done = run(*install, "--debug", "--root", tmp_path, cwd=tmp_path, env=env, timeout=840)
    assert done.returncode == 0, done.stderr
    programs = tmp_path / "bin"
    assert sorted(file.name for file in programs.iterdir()) == ["consul-mine", "consul-mine-agent"]

    flags = ["--id", "web1", "--grain", "role=web", "--state-dir", tmp_path / "state"]
    flags += ["--salt-config-dir", tmp_path]
    mine.start(Daemon([programs / "consul-mine-agent", "run", *flags], tmp_path / "agent", mine.env()))
    done = run(programs / "consul-mine", "get", "-G", "role:web", "test.ping", "--wait=30s", env=mine.env())

    assert json.loads(done.stdout) == {"web1": True}, done.stderr
