"""Faults of one host, and what the cluster lets in."""

import json
import time

from cluster.compose import HOSTS, TTL
from harness import wait_for

# From the expiry of a session to the commit that deletes its keys, on a busy machine.
COMMIT = 2


def without(answer, host):
    return {other: value for other, value in answer.items() if other != host}


def salt_call(node, *words):
    return json.loads(node.out("salt-call", "--out", "json", *words))["local"]


def assert_gone_in_time(reader, since, everyone, host):
    """The host went within 2 x TTL, and no other went with it. Returns how long it took."""
    rest = without(everyone, host)
    gone = reader.wait(lambda read: read.answer == rest, f"{host} to go", since)
    for read in reader.reads():
        assert read.answer in (everyone, rest, None), read
        assert read.answer != everyone or read.start < since + 2 * TTL + COMMIT, read
    return gone.end - since


def test_the_cluster_wants_tls_a_certificate_and_a_token(cluster):
    def ask(*settings):
        return cluster["web1"].run("env", *settings, "consul-mine", "hosts", "--timeout", "2s", check=False)

    assert json.loads(ask().stdout) == HOSTS
    assert ask("-u", "CONSUL_HTTP_TOKEN_FILE").returncode == 4
    assert ask("-u", "CONSUL_CLIENT_CERT", "-u", "CONSUL_CLIENT_KEY").returncode == 3
    assert ask("CONSUL_HTTP_ADDR=http://127.0.0.1:8500").returncode == 3
    forged = cluster["web1"].run("consul", "kv", "put", "mine/data/test.ping/web2", "false", check=False)
    assert "Permission denied" in forged.stderr


def test_the_printed_policy_lets_each_host_write_its_index(cluster):
    keys = cluster.entries()
    assert {"mine/index/role/db/db1", "mine/index/role/web/web1", "mine/index/role/web/web2"} <= keys.keys()
    assert [key for key in keys if "/unindexed/" in key] == []


def test_a_value_sent_through_salt_is_read_by_the_runner(cluster):
    salt_call(cluster["db1"], "mine.send", "motd", "mine_function=test.echo", "text=hello")

    assert cluster.answer("get", "*", "motd") == {"db1": "hello"}
    runner = cluster["master"].out("salt-run", "--out", "json", "mine.get", "*", "motd")
    assert json.loads(runner) == {"db1": "hello"}


def test_data_stays_while_serf_health_is_critical(cluster, reader, everyone, measured):
    server, host = cluster["server1"], cluster["web1"]

    def serf_health_is(status):
        return [check["Status"] for check in server.consul("GET", "health/node/web1") or []] == [status]

    wait_for(lambda: serf_health_is("passing"), 60, "serfHealth to pass", every=0.5)
    tenures = cluster.tenures()
    ordinary_session = server.consul("PUT", "session/create", {"Node": "web1", "TTL": "10m"})["ID"]

    host.drop("th dport 8301")
    try:
        wait_for(lambda: serf_health_is("critical"), 90, "serfHealth to fail", every=0.5)
        failed = time.time()
        reader.wait_past(failed + 3)
    finally:
        host.heal()
    wait_for(lambda: serf_health_is("passing"), 90, "serfHealth to pass again", every=0.5)
    measured("serfHealth is critical, and no key is lost", time.time() - failed)
    reader.wait_past(failed + 2 * TTL + COMMIT)

    assert server.consul("GET", f"session/info/{ordinary_session}") == []
    reader.assert_only(everyone)
    assert cluster.tenures() == tenures


def test_a_host_that_is_cut_off_goes_and_returns(cluster, reader, everyone, measured):
    values = cluster.values()

    cluster["db1"].drop("")
    try:
        measured("a host is cut off: still listed", assert_gone_in_time(reader, time.time(), everyone, "db1"))
        assert cluster["db1"].run("consul-mine-agent", "status", check=False).returncode == 3
        alone = cluster["db1"].run("consul-mine", "hosts", "--timeout", "2s", check=False)
        assert (alone.returncode, alone.stdout) == (3, "")
    finally:
        healed = time.time()
        cluster["db1"].heal()

    back = reader.wait(lambda read: read.answer == everyone, "db1 to return", healed)
    measured("a host is healed: still missing", back.end - healed)
    wait_for(lambda: cluster.values() == values, TTL, "every key to return", every=0.5)


def test_a_killed_host_leaves_every_answer_and_salts_too(cluster, reader, everyone, measured):
    def mine_get():
        return salt_call(cluster["web1"], "mine.get", "role:web", "network.ip_addrs", "grain")

    assert mine_get() == without(everyone, "db1")

    cluster.each("kill", "web2")
    try:
        measured("a host is killed: still listed", assert_gone_in_time(reader, time.time(), everyone, "web2"))
        assert mine_get() == {"web1": everyone["web1"]}
        assert cluster.answer("hosts", "web*") == ["web1"]
        assert cluster.answer("hosts", "-C", "not G@role:db") == ["web1"]
        left = {key.split("/")[1] for key in cluster.entries() if key.endswith("/web2")}
        assert left <= {"manifests", "hints", "unhinted"}
        assert cluster.answer("hosts", "--include-down", "web*") == ["web1", "web2"]
        assert json.loads(cluster.query("presence").stdout)["web2"]["state"] == "down"
    finally:
        started = time.time()
        cluster.each("start", "web2")

    back = reader.wait(lambda read: read.answer == everyone, "web2 to return", started)
    measured("a killed host is started: still missing", back.end - started)


def test_a_restored_snapshot_is_repaired(cluster, measured):
    # A follower passes a snapshot on from the leader, which now and then resets that connection.
    server = cluster[cluster.leader()]
    web1, web2 = cluster["web1"], cluster["web2"]
    web1.run("consul-mine-agent", "send", "motd", '"old"')
    cluster["db1"].run("consul-mine-agent", "send", "motd", '"deleted later"')
    old_session = cluster.entries()["mine/grains/web2"]["Session"]
    server.run("consul", "snapshot", "save", "/tmp/old.snap")

    # One value changes, one goes, and one host gets a new role and a new session.
    web1.run("consul-mine-agent", "send", "motd", '"new"')
    cluster["db1"].run("consul-mine-agent", "delete", "motd")
    web2.run("supervisorctl", "stop", "agent")
    web2.write("/etc/salt/grains", "role: db\n")
    web2.run("supervisorctl", "start", "agent")
    web2.run("salt-call", "mine.update")
    wait_for(lambda: cluster.answer("hosts", "-G", "role:db") == ["db1", "web2"], 30, "the new role", every=1)
    assert cluster.entries()["mine/grains/web2"]["Session"] != old_session
    values = cluster.values()

    server.run("consul", "snapshot", "restore", "/tmp/old.snap")
    restored = time.time()
    wait_for(lambda: cluster.values() == values, 30, "the repair", every=0.2)
    measured("a snapshot is restored: some keys are old", time.time() - restored)

    assert cluster.answer("get", "*", "motd") == {"web1": "new"}
    assert cluster.answer("hosts", "-G", "role:web") == ["web1"]
