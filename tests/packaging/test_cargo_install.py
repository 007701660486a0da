"""`cargo install` from a git URL, of the last commit."""

import json

import pytest

from harness import ROOT, Daemon, run


@pytest.mark.timeout(900)
def test_the_installed_programs_publish_and_answer(mine, tmp_path):
    install = ["cargo", "install", "--locked", "--git", ROOT.as_uri(), "consul-mine", "consul-mine-agent"]
    # The dependencies are compiled there already. nice: clusters with deadlines to keep run beside this.
    places = ["--root", tmp_path, "--target-dir", ROOT / "target"]
    done = run("nice", *install, *places, cwd=tmp_path, timeout=840)
    assert done.returncode == 0, done.stderr
    programs = tmp_path / "bin"
    assert sorted(file.name for file in programs.iterdir()) == ["consul-mine", "consul-mine-agent"]

    flags = ["--id", "web1", "--grain", "role=web", "--state-dir", tmp_path / "state"]
    flags += ["--salt-config-dir", tmp_path]
    mine.start(Daemon([programs / "consul-mine-agent", "run", *flags], tmp_path / "agent", mine.env()))
    done = run(programs / "consul-mine", "get", "-G", "role:web", "test.ping", "--wait=30s", env=mine.env())

    assert json.loads(done.stdout) == {"web1": True}, done.stderr
