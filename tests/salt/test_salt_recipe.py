"""The recipe that gives `salt -L` the live hosts."""

import json

import pytest

from harness import host, run
from harness.recipes import save_recipe


@pytest.mark.only_salt("3008")
def test_salt_runs_on_the_live_hosts_alone(cluster, tmp_path):
    script = save_recipe("Run Salt on live hosts only", tmp_path / "recipe")
    master = cluster.master
    (tmp_path / "salt").write_text(
        f'#!/bin/sh\nexec {master.bin}/salt -c {master.folder} --out=json -s "$@"\n'
    )
    (tmp_path / "salt").chmod(0o755)
    env = cluster.mine.env(CONSUL_MINE_PREFIX="recipe")
    env["PATH"] = f"{tmp_path}:{env['PATH']}"
    nobody = run(script, env=env)
    assert (nobody.returncode, nobody.stdout) == (1, "")
    fleet = cluster.mine.fleet([host("web1", role="web"), host("x,web2", role="web")], "--prefix", "recipe")
    assert json.loads(run(script, env=env).stdout) == {"web1": True}
    fleet.stop()
