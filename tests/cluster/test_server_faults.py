"""Faults of the Consul servers, and an upgrade of all Consul. Only the wipe may cost a live host its keys."""

import json
import time

from cluster.compose import HOSTS, SERVERS, TTL
from cluster.docker import docker
from harness import wait_for

# A new leader gives every session 2 x TTL, so a host that could not renew shows only after that.
EXPIRY = 2 * TTL + 2


def wait_for_a_leader_other_than(cluster, old):
    witness = cluster[next(server for server in SERVERS if server != old)]
    gone = (None, "", f"{cluster.address(old)}:8300")
    wait_for(lambda: witness.consul("GET", "status/leader") not in gone, 90, "an election", every=0.5)


def restart(cluster, server):
    cluster.each("restart", server)
    wait_for(lambda: cluster[server].consul("GET", "status/leader"), 90, "a rejoin", every=0.5)
    cluster.leader()


def test_the_leader_is_killed(cluster, reader, everyone, measured):
    leader, tenures = cluster.leader(), cluster.tenures()

    cluster.each("kill", leader)
    try:
        reader.wait_past(time.time())
        reader.wait_past(time.time() + EXPIRY)
        measured("the leader is killed: reads fail", reader.outage())
    finally:
        cluster.each("start", leader)

    reader.assert_only(everyone)
    assert cluster.tenures() == tenures


def test_the_leader_is_frozen_and_thaws(cluster, reader, everyone, measured):
    leader, tenures = cluster.leader(), cluster.tenures()

    cluster.each("pause", leader)
    try:
        wait_for_a_leader_other_than(cluster, leader)
        reader.wait_past(time.time() + EXPIRY)
        measured("the leader is frozen: reads fail", reader.outage())
    finally:
        cluster.each("unpause", leader)

    # Its own timers now say that every session has expired.
    cluster.leader()
    reader.wait_past(time.time())
    reader.assert_only(everyone)
    assert cluster.tenures() == tenures

    # It may go on trying to end those sessions, and would succeed if a later test made it the leader again.
    restart(cluster, leader)


def test_every_client_and_server_restarts_in_turn(cluster, reader, everyone, measured):
    leader, tenures = cluster.leader(), cluster.tenures()

    for client in [*HOSTS, "master"]:
        cluster[client].restart_client()
    for server in sorted(SERVERS, key=lambda name: name != leader):
        restart(cluster, server)
    reader.wait_past(time.time() + EXPIRY)

    failed = sum(read.end - read.start for read in reader.reads() if read.code != 0)
    measured("every client and server restarts in turn: reads fail, in all", failed)
    reader.assert_only(everyone)
    assert cluster.tenures() == tenures


def test_quorum_is_lost_for_longer_than_a_session_lasts(cluster, reader, everyone, measured):
    leader, tenures = cluster.leader(), cluster.tenures()
    lost = [leader, next(server for server in SERVERS if server != leader)]
    question = ["get", "*", "network.ip_addrs", "--timeout", "10s"]

    cluster.each("kill", *lost)
    began = time.time()
    try:
        reader.wait(lambda read: True, "the outage to outlast a session", since=began + EXPIRY)
        stale = cluster.query(*question, "--stale=10m")
        too_old = cluster.query(*question, "--stale=5s")
        during = reader.reads(since=began)
    finally:
        ended = time.time()
        cluster.each("start", *lost)

    assert {(read.code, read.out) for read in during} == {(3, "")}
    assert stale.returncode == 0, stale.stderr
    assert json.loads(stale.stdout) == everyone
    assert "warning" in stale.stderr
    assert (too_old.returncode, too_old.stdout) == (3, "")

    back = reader.wait_past(ended)
    measured("quorum is lost, and no key is", ended - began)
    measured("the lost servers are started: reads still fail", back.end - ended)
    reader.wait_past(back.end + EXPIRY)
    reader.assert_only(everyone)
    assert cluster.tenures() == tenures


def test_consul_is_wiped(cluster, reader, everyone, measured):
    cluster["web1"].run("consul-mine-agent", "send", "motd", '"sent before the wipe"')
    values = cluster.values()

    cluster.each("kill", *SERVERS)
    wiped = time.time()
    # The data is in the containers, and the secrets are in volumes. The tokens go with the data.
    docker("rm", *(cluster[server].name for server in SERVERS))
    cluster.compose("up", "--detach", "--no-build", "--no-deps", *SERVERS)
    docker("start", "--attach", cluster["access"].name, timeout=240)

    # Usable: each client has found the new servers, and takes its token again.
    waiting = set(HOSTS)

    def usable():
        waiting.difference_update([h for h in waiting if cluster[h].consul("GET", "acl/token/self")])
        return not waiting

    wait_for(usable, 120, "Consul to be usable on every host", every=0.5)
    usable_at = time.time()
    wait_for(lambda: cluster.values() == values, TTL, "every key to return", every=0.25)

    measured("Consul is wiped: it is unusable", usable_at - wiped)
    measured("Consul is usable after a wipe: keys are still missing", time.time() - usable_at)
    reader.wait(lambda read: read.answer == everyone, "the whole answer")
