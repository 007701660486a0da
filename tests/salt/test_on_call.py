"""The runners that say which hosts are up and have published, and the one that clears the mine."""

import json

import pytest

from harness import host, run, wait_for

from .rig import PATIENCE, answer, failure

CI_RECIPE = "salt-run consul_mine.require 'role:web' release tgt_type=grain wait=2m"


@pytest.fixture
def fleet(cluster):
    cluster.use()
    yield cluster
    cluster.everywhere("mine.delete", "release")


def release(cluster, on):
    cluster.call("mine.send", "release", mine_function="test.echo", text="1.4.2", on=on)


def test_the_runners_give_the_states_and_the_hosts_that_run(cluster):
    hosts = [{**host(f"p-{state}"), "state": state} for state in ("drained", "stopped")]
    fleet = cluster.mine.fleet(hosts, "--remember")
    try:
        found = answer(cluster.salt_run("consul_mine.presence", "p-*"))
        assert {name: facts["state"] for name, facts in found.items()} == {
            "p-drained": "drained",
            "p-stopped": "stopped",
        }
        target = "p-* or N@first"
        assert answer(cluster.salt_run("consul_mine.up", target, "compound")) == ["p-drained", "web1"]
        assert answer(cluster.salt_run("consul_mine.up", "colour:green", "pillar")) == ["web2"]
        assert "nodegroup" in failure(cluster.salt_run("consul_mine.up", "typo", "nodegroup"))
    finally:
        fleet.stop()
        assert cluster.mine.query("forget", "p-drained", "p-stopped").returncode == 0


def test_one_line_fails_a_build_until_every_host_has_the_release(fleet):
    master = fleet.master
    env = {**fleet.env, "PATH": f"{master.bin}:{fleet.env['PATH']}", "SALT_CONFIG_DIR": str(master.folder)}
    release(fleet, "web1")
    too_soon = failure(run("sh", "-c", CI_RECIPE.replace("2m", "1s"), env=env))
    assert "web2: lacks release" in too_soon and "web1" not in too_soon and "Traceback" not in too_soon

    # The release reaches web2 while the job waits.
    late = "salt web2 mine.send release mine_function=test.echo text=1.4.2 >/dev/null"
    done = run("sh", "-c", f"{late} & {CI_RECIPE} --out=json; code=$?; wait; exit $code", env=env)
    assert answer(done) == ["web1", "web2"]


@pytest.mark.only_salt("3008")
def test_require_fails_for_a_drained_host_and_for_a_target_of_nobody(cluster):
    cluster.agents["web2"].ask("drain", check=True)
    try:
        assert "web2: drained" in failure(cluster.salt_run("consul_mine.require", "web*", "addresses"))
    finally:
        cluster.agents["web2"].ask("undrain", check=True)
    assert "no accepted minion" in failure(cluster.salt_run("consul_mine.require", "db*", "addresses"))


def test_clearing_a_function_from_salts_mine_clears_it_from_consul(fleet):
    for name in fleet.IDS:
        release(fleet, name)
    done = fleet.salt_run("cache.clear_mine_func", "web2", clear_mine_func_flag="release")
    assert json.loads(done.stdout) is True
    wait_for(lambda: fleet.mine.get("*", "release") == {"web1": "1.4.2"}, PATIENCE, every=0.5)
    assert list(fleet.mine.get("web?", "addresses")) == ["web1", "web2"]
