"""The master's keeper engine, and the runners that show each host's state."""

import json
import shutil
import signal

from harness import BIN, Mine, free_port, host, run, wait_for

from .rig import PATIENCE, STATES, Role, answer, failure


def keeping_master(version, folder, mine, **options):
    """A master with no minions, whose engine has exactly the keeper's token."""
    (folder / "token").write_text(
        mine.consul.new_token(run(BIN / "consul-mine-agent", "policy", "keeper", check=True).stdout)
    )
    pool = {"default": {"worker_count": 1, "commands": ["*"]}}
    master = Role(
        version,
        folder / "m",
        "master",
        mine.env(CONSUL_HTTP_TOKEN_FILE=folder / "token"),
        **({"worker_threads": 3} if version == "3006" else {"worker_pools": pool}),
        interface="127.0.0.1",
        publish_port=free_port(),
        ret_port=free_port(),
        file_roots={"base": [str(STATES)]},
        nodegroups={"vaults": "G@role:vault"},
        engines=[{"consul_mine_keeper": options}],
    )
    (master.folder / "var/cache/salt/master/proc").mkdir(parents=True)
    answer(master.run("salt-run", "saltutil.sync_all"))
    return master


def test_a_deleted_key_takes_its_host_out_of_every_answer(version, tmp_path_factory):
    folder = tmp_path_factory.mktemp("k")
    with Mine(folder, acl=True) as mine:
        master = keeping_master(version, folder, mine, forget_after="1s", keep="N@vaults or db*")
        keys = master.folder / "etc/salt/pki/master"
        ledger = master.folder / "var/cache/salt/master/consul_mine_keeper.json"

        def accept(name):
            (keys / "minions").mkdir(parents=True, exist_ok=True)
            shutil.copy(keys / "master.pub", keys / "minions" / name)

        def wait_until(**expected):
            def reached():
                found = json.loads(mine.query("presence", "--min-hosts=0").stdout)
                return {name: facts["state"] for name, facts in found.items()} == expected

            wait_for(reached, PATIENCE, expected, every=0.5)

        down = [{**host(name), "state": "stopped"} for name in ("db1", "old1")]
        mine.fleet([host("web1"), host("web2"), host("stranger"), *down], "--remember")
        daemon = mine.start(master.daemon())
        wait_for((keys / "master.pub").exists, PATIENCE)
        for name in ("a", "b", "web1", "web2", "db1"):
            accept(name)
        wait_for(lambda: ledger.exists() and "db1" in ledger.read_text(), PATIENCE)
        # Its keeper has forgotten old1.
        wait_until(web1="up", web2="up", stranger="up", db1="stopped")

        assert master.run("salt-key", "-y", "-d", "web2").returncode == 0
        wait_until(web1="up", web2="evicted", stranger="up", db1="stopped")
        assert mine.hosts("--include-down") == ["db1", "stranger", "web1"]

        # While the master is away, a key goes as salt-cloud deletes it, and Consul loses the mark.
        daemon.stop(signal.SIGTERM)
        (keys / "minions/db1").unlink()
        mine.consul.call("DELETE", "kv/mine/evicted/web2")
        daemon.kill()
        mine.start(master.daemon())
        wait_until(web1="up", web2="evicted", stranger="up", db1="evicted")
        wait_for(lambda: mine.hosts("--include-down") == ["stranger", "web1"], PATIENCE)

        assert answer(master.run("salt-run", "consul_mine.readmit", "db1")) == ["db1"]
        accept("web2")
        wait_until(web1="up", web2="up", stranger="up")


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
