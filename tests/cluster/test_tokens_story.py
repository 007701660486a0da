"""A fleet goes from no tokens to one each, gains a function, rotates, and retires a host."""

import json

import pytest

from cluster.compose import HOSTS
from cluster.reader import Reader
from harness import wait_for

PATIENCE = 180


def eventually(condition, what):
    return wait_for(condition, PATIENCE, what, every=1)


def salt(master, *words):
    return json.loads(master.out("salt", "--out=json", "--static", "--timeout=90", *words, timeout=PATIENCE))


def grant(master, *words):
    return json.loads(master.out("salt-run", "--out=json", "consul_mine.grant", *words, timeout=PATIENCE))


def tokens(cluster, start):
    """The accessors of the tokens whose description starts so."""
    listed = cluster["server1"].consul("GET", "acl/tokens")
    return {token["AccessorID"] for token in listed if token["Description"].startswith(start)}


def write_pillar(master, **pillar):
    master.write("/srv/pillar/top.sls", "base: {'*': [fleet]}")
    master.write("/srv/pillar/fleet.sls", json.dumps(pillar))


def set_up_the_master(cluster):
    master, management = cluster["master"], cluster["server1"].out("cat", "/secrets/token")
    master.write("/etc/salt/keeper.token", management)
    config = {
        "consul_mine": {"mode": "consul", "acl_token": management},
        "ext_pillar": [{"consul_mine": {}}],
        "engines": [{"consul_mine_keeper": {"tokens": True, "token_file": "/etc/salt/keeper.token"}}],
    }
    master.write("/etc/salt/master.d/tokens.conf", json.dumps(config))
    write_pillar(master)
    master.run("supervisorctl", "restart", "master")
    eventually(lambda: master.succeeds("salt", "--timeout=5", "*", "test.ping"), "the minions to come back")


def take_away_the_first_tokens(cluster):
    for host in HOSTS:
        (accessor,) = tokens(cluster, f"mine-{host}")
        assert cluster["server1"].consul("DELETE", f"acl/token/{accessor}")
    eventually(lambda: cluster.answer("hosts") == [], "the hosts to expire")


def use_the_formulas_token(node):
    """The image's variable would beat the config."""
    line = 'environment = CONSUL_HTTP_TOKEN_FILE=""'
    node.run("sed", "-i", rf"/^\[program:agent\]/a {line}", "/opt/cluster/supervisor/host.conf")
    node.run("supervisorctl", "update")


@pytest.mark.timeout(1200)
def test_from_no_tokens_to_a_retired_host(cluster, everyone, tmp_path):
    master = cluster["master"]
    set_up_the_master(cluster)
    take_away_the_first_tokens(cluster)

    assert list(grant(master)["changed"]) == HOSTS
    salt(master, "*", "state.apply", "consul_mine.config")
    for host in HOSTS:
        use_the_formulas_token(cluster[host])
    cluster.wait_until_well()
    assert grant(master)["unchanged"] == len(HOSTS)
    first = tokens(cluster, "consul-mine-")
    secrets = [cluster[host].out("cat", "/etc/consul-mine/token") for host in HOSTS]

    with Reader(master, tmp_path, "get", "-C", "G@role:web or db*", "network.ip_addrs") as reader:
        write_pillar(master, mine_functions={"role": [{"mine_function": "grains.get"}, "role"]})
        salt(master, "*", "saltutil.refresh_pillar", "wait=True")
        # It fails until the engine has seen the denied name.
        master.run("salt", "*", "mine.update", check=False)
        roles = {"db1": "db", "web1": "web", "web2": "web"}
        eventually(lambda: cluster.answer("get", "*", "role", "--strict") == roles, "the new function")

        assert grant(master, "rotate=True")["to_retire"] == HOSTS
        too_soon = master.run("salt-run", "consul_mine.grant", "retire=True", check=False)
        assert too_soon.returncode != 0 and "still uses an old token" in too_soon.stdout + too_soon.stderr
        salt(master, "*", "state.apply", "consul_mine.config")
        assert grant(master, "retire=True")["to_retire"] == []
        second = tokens(cluster, "consul-mine-")
        assert len(second) == len(HOSTS) and not second & first
        assert salt(master, "*", "mine.send", "role", "mine_function=test.echo", "text=x").keys() == set(
            HOSTS
        )
        assert cluster.answer("get", "*", "role") == dict.fromkeys(HOSTS, "x")
        assert all(read.answer == everyone for read in reader.reads())

        master.run("salt-key", "--yes", "--delete", "web2")
        rest = {host: everyone[host] for host in ("db1", "web1")}
        reader.wait(lambda read: read.answer == rest, "web2 to go")
        eventually(lambda: not tokens(cluster, "consul-mine-web2-"), "its token to be revoked")
        assert all(read.answer in (everyone, rest) for read in reader.reads())

    secrets += [cluster[host].out("cat", "/etc/consul-mine/token") for host in HOSTS]
    places = ["/var/cache/salt/master/jobs", "/var/log/salt"]
    found = master.run("grep", "-rlFf", "-", *places, input="\n".join(secrets), check=False)
    assert (found.returncode, found.stdout) == (1, "")
    logs = cluster.compose("logs", "--no-color")
    assert not any(secret in logs for secret in secrets)
