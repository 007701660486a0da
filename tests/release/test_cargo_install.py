"""`cargo install` from a git URL, of the last commit."""

import json

from harness import ROOT, Daemon, clean_env, run


def test_the_installed_programs_publish_and_answer(mine, tmp_path):
    install = ["cargo", "install", "--locked", "--git", ROOT.as_uri(), "consul-mine", "consul-mine-agent"]
    # A folder of its own: the checkout's programs stay, and nothing is reused from an earlier commit.
    env = clean_env(CARGO_TARGET_DIR=tmp_path / "target", CARGO_PROFILE_DEV_DEBUG="false")
    done = run(*install, "--debug", "--root", tmp_path, cwd=tmp_path, env=env, timeout=1700)
    assert done.returncode == 0, done.stderr
    programs = tmp_path / "bin"
    assert sorted(file.name for file in programs.iterdir()) == ["consul-mine", "consul-mine-agent"]

    flags = ["--id", "web1", "--grain", "role=web", "--grain", "city=Zürich"]
    flags += ["--state-dir", tmp_path / "state", "--salt-config-dir", tmp_path]
    mine.start(Daemon([programs / "consul-mine-agent", "run", *flags], tmp_path / "agent", mine.env()))
    done = run(programs / "consul-mine", "get", "-G", "role:web", "test.ping", "--wait=30s", env=mine.env())

    assert json.loads(done.stdout) == {"web1": True}, done.stderr

    # Only this build can lack the Unicode tables. In the others, the tests' own dependencies bring them.
    done = run(programs / "consul-mine", "get", "-P", r"city:(?i)z\wrich\b", "test.ping", env=mine.env())
    assert json.loads(done.stdout) == {"web1": True}, done.stderr
