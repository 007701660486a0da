"""An answer is whole, or the exit code is not 0."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection

import pytest

from harness import Consul, Mine, host, wait_for


def follower(mine, name):
    join = [f"127.0.0.1:{mine.consul.ports['serf_lan']}"]
    server = Consul(mine.folder / name, node_name=name, retry_join=join, retry_interval="200ms")
    config = mine.folder / name / "consul.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"bootstrap": False}))
    return mine.start(server)


def test_a_follower_that_restarts_gives_the_fleet_or_fails(tmp_path):
    autopilot = {"server_stabilization_time": "1s", "cleanup_dead_servers": False}
    with Mine(tmp_path, autopilot=autopilot) as mine:
        restarted, _ = follower(mine, "second"), follower(mine, "third")

        def voters():
            return sum(
                own["Voter"] for own in mine.consul.call("GET", "operator/raft/configuration")["Servers"]
            )

        wait_for(lambda: voters() == 3, 90)
        mine.fleet([host(f"h{n}", role="web") for n in range(400)], "--ttl", "10m", timeout=240)
        restarted.kill()
        words = ["get", "*", "f", "--stale=5s", "--min-hosts", "0", "--consul-addr", restarted.url]
        with ThreadPoolExecutor() as pool:
            started, answers = pool.submit(restarted.start), []
            while not started.done() or not answers:
                assert not started.done() or started.result()
                done = mine.query(*words)
                assert done.returncode in (0, 3), done.stderr
                if done.returncode == 0:
                    answers.append(len(json.loads(done.stdout)))
        assert set(answers) == {400}


def test_a_server_that_is_behind_its_leader_is_not_asked(mine, relay):
    """A real follower is in this state for only a moment."""
    mine.fleet([host("a", role="web")])
    words = ["-G", "role:web", "f", "--stale=5s", "--consul-addr", relay.url]
    headers = {"X-Consul-Index": "1", "X-Consul-KnownLeader": "true", "X-Consul-LastContact": "2"}
    empty = {"GET": (404, headers, b""), "PUT": (200, headers, b'{"Results":null}')}

    def in_stale_mode(method, reply):
        return lambda request: reply if request.method == method and "stale" in request.path else None

    caught_up = (404, {**headers, "X-Consul-Index": "1000000"}, b"")
    relay.interfere = in_stale_mode("GET", caught_up)
    assert mine.get(*words) == {"a": True}
    assert all("stale" in request.path for request in relay.requests if request.method == "PUT")

    # It passes the first request on to the leader, and answers the next one itself.
    relay.interfere = in_stale_mode("PUT", empty["PUT"])
    assert mine.get(*words) == {"a": True}

    relay.interfere = lambda request: empty[request.method] if "stale" in request.path else None
    assert mine.get(*words) == {"a": True}

    relay.interfere = lambda request: empty[request.method] if "stale" in request.path else (500, {}, b"busy")
    done = mine.query("get", *words, "--min-hosts", "0", "--timeout", "2s")
    assert (done.returncode, done.stdout) == (3, "")


def test_with_no_leader_a_server_is_asked_only_once_its_index_stands_still(mine, relay):
    """A real server replays its log for only a moment."""
    mine.fleet([host("a", role="web")])
    words = ["get", "-G", "role:web", "f", "--stale=1m", "--min-hosts", "0", "--consul-addr", relay.url]

    def leaderless(indexes):
        def interfere(request):
            if "stale" not in request.path:
                return 500, {}, b"No cluster leader"
            if request.method == "GET":
                lost = {"X-Consul-KnownLeader": "false", "X-Consul-LastContact": "3000"}
                return 404, {**lost, "X-Consul-Index": str(next(indexes))}, b""
            return None

        return interfere

    relay.interfere = leaderless(itertools.count(1))
    done = mine.query(*words, "--timeout", "2s")
    assert (done.returncode, done.stdout) == (3, "")
    assert not [request for request in relay.requests if request.method == "PUT"]

    relay.interfere = leaderless(itertools.chain([1, 2], itertools.repeat(3)))
    assert json.loads(mine.query(*words).stdout) == {"a": True}


def test_a_deny_inside_the_index_or_the_copies_is_exit_4(guarded):
    hosts = [host("web1", role="web"), host("db1", role="db"), {**host("db2", role="db"), "state": "down"}]
    guarded.fleet(hosts, "--remember", "--ttl", "10m")

    def ask(denied, *words):
        rules = f'key_prefix "mine/" {{ policy = "read" }} key_prefix "mine/{denied}" {{ policy = "deny" }}'
        env = guarded.env(CONSUL_HTTP_TOKEN=guarded.consul.new_token(rules))
        return guarded.query("get", "-C", *words, "f", "--min-hosts", "0", env=env)

    for denied, *words in [
        ("index/role/db/", "not G@role:db"),
        ("index/role/db/", "G@role:web or G@role:db"),
        ("hints/role/db/", "G@role:db", "--include-down"),
        ("manifests/", "*", "--include-down"),
        ("copies/db2/", "*", "--include-down"),
        ("evicted/", "web1", "--include-down"),
    ]:
        done = ask(denied, *words)
        assert (done.returncode, done.stdout) == (4, ""), (denied, words)
        assert f"mine/{denied}" in done.stderr
    assert json.loads(ask("index/role/db/", "G@role:web").stdout) == {"web1": True}

    done = guarded.query("get", "*", "f", env=guarded.env(CONSUL_HTTP_TOKEN=""))
    assert (done.returncode, "no token is set" in done.stderr) == (4, True)
    assert "denied the token" not in done.stderr


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [(b'"Errors":null', b'"Errors":null,"ResultsFilteredByACLs":true', 4), (b'"dHJ1ZQ=="', b'"true!"', 3)],
    ids=["filtered by a newer Consul", "not base64"],
)
def test_a_reply_that_is_not_whole_is_no_answer(mine, relay, old, new, code):
    mine.fleet([host("a")])

    def rewrite(request):
        if b"get-tree" in request.body:
            reply = mine.consul.call("PUT", "txn", request.body, raw=True)
            return 200, {}, reply.replace(old, new)
        return None

    relay.interfere = rewrite
    done = mine.query("get", "*", "f", "--min-hosts", "0", "--consul-addr", relay.url)
    assert (done.returncode, done.stdout) == (code, "")


def admitted_connection(consul):
    """A connection that holds a place under Consul's limit, or None if Consul cut it. Only a reply shows
    which: an earlier connection counts until Consul has seen it close."""
    connection = HTTPConnection("127.0.0.1", consul.ports["http"], timeout=60)
    try:
        connection.request("GET", "/v1/status/leader")
        connection.getresponse().read()
    except ConnectionError:
        connection.close()
        return None
    return connection


def test_readers_wait_their_turn_at_the_limit_of_connections(tmp_path):
    limit = 10
    with Mine(tmp_path, limits={"http_max_conns_per_client": limit}) as mine:
        mine.fleet([host("a", role="web")], "--ttl", "1h").kill()
        words = ["get", "-G", "role:web", "f", "--timeout"]
        with ThreadPoolExecutor(3 * limit) as pool:
            with ExitStack() as held:
                for _ in range(limit):
                    held.callback(wait_for(lambda: admitted_connection(mine.consul), 60).close)
                waiting = [pool.submit(mine.query, *words, "50s") for _ in range(3 * limit)]
                refused = mine.query(*words, "2s")
            answers = [future.result() for future in waiting]
    assert (refused.returncode, "http_max_conns_per_client" in refused.stderr) == (3, True)
    assert "Check that Consul runs" not in refused.stderr
    assert {(done.returncode, done.stderr) for done in answers} == {(0, "")}


def test_a_target_that_a_withheld_grain_could_decide_needs_the_master(mine):
    withheld = ["password_auth", "cassandra:num_tokens", "dns:secret"]
    grains = {"cassandra": {"cluster": "a"}, "dns": {"domain": "x"}}
    mine.fleet(
        [
            {**host("web1", role="web", **grains), "withheld_grains": withheld},
            {**host("old1", role="old", **grains), "withheld_grains": withheld, "state": "down"},
            host("db1", role="db", **grains),
        ],
        "--remember",
    )
    for words in (
        ["G@role:web and not G@password_auth:disabled"],
        ["web1 and G@password_auth:disabled"],
        ["G@cassandra:num_tokens:256"],
        ["not G@dns:secret:x"],
        ["G@role:old and not G@password_auth:disabled", "--include-down"],
    ):
        done = mine.query("get", "-C", *words, "f", "--min-hosts", "0")
        assert (done.returncode, done.stdout) == (2, ""), words
        assert "needs the Salt master" in done.stderr
    for target, ids in [
        ("G@role:db and not G@password_auth:disabled", ["db1"]),
        ("G@role:web or G@password_auth:disabled", ["web1"]),
        ("G@cassandra:cluster:a", ["db1", "web1"]),
        ("not G@dns:search:x", ["db1", "web1"]),
    ]:
        assert list(mine.get("-C", target, "f")) == ids
