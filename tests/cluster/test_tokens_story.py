"""A live fleet with no ACLs turns them on, by the manual's steps, and then lives with a token for each host.

Each test goes on from the one before it.
"""

import json
from contextlib import contextmanager

import pytest

from cluster.compose import HOSTS, SERVERS
from cluster.reader import Reader
from harness import wait_for

pytestmark = pytest.mark.timeout(1200)

PATIENCE = 300
ACL_RULES = 'acl = "write"\nkey_prefix "mine/" { policy = "list" }'
READERS_TOKEN = "/root/reader.token"


@pytest.fixture(scope="module")
def acls():
    return "off"


def eventually(condition, what):
    return wait_for(condition, PATIENCE, what, every=1)


def salt(master, *words):
    return json.loads(master.out("salt", "--out=json", "--static", "--timeout=90", *words, timeout=PATIENCE))


def grant(master, *words):
    return json.loads(master.out("salt-run", "--out=json", "consul_mine.grant", *words, timeout=PATIENCE))


def tokens(cluster, host):
    """The accessors of a host's granted tokens."""
    listed = eventually(lambda: cluster["server1"].consul("GET", "acl/tokens"), "Consul's tokens")
    return {
        token["AccessorID"] for token in listed if token["Description"].startswith(f"consul-mine-{host}-")
    }


def agents_tokens(cluster):
    return {host: cluster[host].out("cat", "/var/lib/consul-mine/token", check=False) for host in HOSTS}


def restart_consul_in_turn(cluster, acls):
    for server in SERVERS:
        cluster[server].run("set-acls", acls)
        cluster.each("restart", server)
        eventually(lambda s=server: cluster[s].consul("GET", "status/leader"), f"{server} to have a leader")
        cluster.leader()
    for client in ["master", *HOSTS]:
        cluster[client].run("set-acls", acls)
        cluster[client].restart_client()


@contextmanager
def no_host_leaves(cluster, everyone, folder, keeps_sessions=True):
    """A read may fail while Consul restarts. So the keys show that nobody left at such a time either.

    A move to another session makes each key anew, in one transaction. Then the agents' logs have to show it.
    """

    def lives():
        if not keeps_sessions:
            return cluster.compose("logs", "--no-color", *HOSTS).count("no longer has the session")
        entries = cluster.entries()
        return [entries.get(f"mine/data/network.ip_addrs/{host}", {}).get("CreateIndex") for host in HOSTS]

    master, before = cluster["master"], lives()
    master.write(READERS_TOKEN, cluster["server1"].out("cat", "/secrets/token"))
    question = ["get", "-C", "G@role:web or db*", "network.ip_addrs"]
    with Reader(master, folder, *question, pause=0.5, token_file=READERS_TOKEN) as reader:
        yield
        assert reader.wait(lambda read: read.code == 0, "a last answer")
        for read in reader.reads():
            assert read.answer == everyone or (read.code in (3, 4) and read.out == ""), read
    assert lives() == before


def test_step_1_consul_turns_acls_on_and_allows_by_default(cluster, everyone, tmp_path):
    with no_host_leaves(cluster, everyone, tmp_path):
        restart_consul_in_turn(cluster, "allow")
        # The tokens of Consul's own agents, and of other readers.
        cluster.compose("run", "--rm", "--no-deps", "-T", "-e", "CLUSTER_ACLS=allow", "access")


def test_steps_2_and_3_the_master_gets_its_token_and_gives_each_agent_one(cluster, everyone, tmp_path):
    master, consul = cluster["master"], cluster["server1"].consul
    with no_host_leaves(cluster, everyone, tmp_path):
        policy = consul("PUT", "acl/policy", {"Name": "salt-master", "Rules": ACL_RULES})
        token = consul("PUT", "acl/token", {"Policies": [{"ID": policy["ID"]}]})["SecretID"]
        master.write("/etc/salt/master.d/acl.conf", json.dumps({"consul_mine": {"acl_token": token}}))
        master.run("salt-call", "--local", "--file-root=/opt/states", "state.apply", "consul_mine.master")
        master.run("supervisorctl", "restart", "master")
        eventually(lambda: len(set(agents_tokens(cluster).values()) - {""}) == len(HOSTS), "three tokens")
        taken = salt(master, "*", "consul_mine.take_token")
        assert all(taken[host] for host in HOSTS)


def test_step_4_consul_denies_by_default(cluster, everyone, tmp_path):
    with no_host_leaves(cluster, everyone, tmp_path, keeps_sessions=False):
        restart_consul_in_turn(cluster, "deny")

        def each_has_its_own_node():
            sessions = cluster["server1"].consul("GET", "session/list") or []
            nodes = {session["ID"]: session["Node"] for session in sessions}
            holders = [cluster.entries()[f"mine/hosts/{host}"]["Session"] for host in HOSTS]
            return [nodes.get(session) for session in holders] == [f"consul-mine.{host}" for host in HOSTS]

        eventually(each_has_its_own_node, "the sessions to leave the shared node")
        cluster.wait_until_well()
    assert salt(cluster["master"], "web1", "mine.get", "*", "network.ip_addrs") == {"web1": everyone}


def test_a_new_function_needs_no_step(cluster):
    salt(cluster["master"], "*", "mine.send", "motd2", "mine_function=test.echo", "text=x")
    assert cluster.answer("get", "*", "motd2") == dict.fromkeys(HOSTS, "x")


def test_the_tokens_rotate(cluster, everyone, tmp_path):
    master, first, secrets = cluster["master"], tokens(cluster, "web1"), agents_tokens(cluster)
    with no_host_leaves(cluster, everyone, tmp_path):
        assert grant(master, "rotate=True")["to_retire"] == HOSTS
        eventually(lambda: not agents_tokens(cluster).items() & secrets.items(), "the new tokens")
        assert grant(master, "retire=True")["to_retire"] == []
        second = tokens(cluster, "web1")
        assert len(second) == 1 and not second & first
        salt(master, "*", "mine.send", "motd2", "mine_function=test.echo", "text=y")
        assert cluster.answer("get", "*", "motd2") == dict.fromkeys(HOSTS, "y")

    both = [*secrets.values(), *agents_tokens(cluster).values()]
    places = ["/var/cache/salt/master/jobs", "/var/log/salt"]
    found = master.run("grep", "-rlFf", "-", *places, input="\n".join(both), check=False)
    assert (found.returncode, found.stdout) == (1, "")
    logs = cluster.compose("logs", "--no-color")
    assert not any(secret in logs for secret in both)


def test_a_rejected_key_loses_its_host_and_its_token(cluster):
    cluster["master"].run("salt-key", "--yes", "--reject", "web2", "--include-accepted")
    eventually(lambda: cluster.answer("hosts", "--include-down") == ["db1", "web1"], "web2 to go")
    eventually(lambda: not tokens(cluster, "web2"), "its token to be revoked")
