"""Replies of Consul versions that cannot be installed here, played by a relay in front of a real one.

This is an emulation, written from Consul's source. `CONSUL_BIN=... make test` runs a real one.
"""

import json
from itertools import count

import pytest

from harness import Mine
from harness.granting import Fleet

HOSTS = {"web1": {}, "web2": {}}
LIMITS = {
    "a server's": (429, {}, b"rate limit exceeded, try again later"),
    "the leader's": (503, {}, b"rate limit exceeded for operation that can only be performed by the leader"),
    "the agent's": (429, {}, b""),
    "connections": (429, {"Connection": "close"}, b"Your IP is issuing too many concurrent connections"),
}


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    with Mine(tmp_path_factory.mktemp("newer"), acl=True) as started:
        yield started


@pytest.fixture
def fleet(mine):
    return Fleet(mine)


def not_found(request):
    kind = request.path.split("/")[3]
    return 404, {}, f"Cannot find {kind} to delete".encode()


def test_revoke_fails_while_a_404_has_left_the_token_in_place(fleet, relay):
    token = fleet.grant(hosts=HOSTS)["web1"]["token"]
    relay.interfere = lambda request: not_found(request) if request.method == "DELETE" else None
    done = fleet.run("revoke", "web1", "--consul-addr", relay.url)
    assert (done.returncode, done.stdout, "may still work" in done.stderr) == (3, "", True)

    fleet.run("revoke", "web1", check=True)
    assert not fleet.may_write(token, "hosts/web1")


@pytest.mark.parametrize("words", [["revoke", "web1"], ["grant", "--retire"]])
def test_a_404_for_the_callers_own_token_is_a_denial(fleet, relay, words):
    old = fleet.grant(hosts=HOSTS)["web1"]["token"]
    fleet.grant("--rotate", hosts=HOSTS)

    def forget_the_caller_at_its_first_delete(request):
        if request.method == "DELETE":
            return not_found(request)
        return (403, {}, b"ACL not found") if any(r.method == "DELETE" for r in relay.requests) else None

    relay.interfere = forget_the_caller_at_its_first_delete
    done = fleet.run(*words, "--consul-addr", relay.url, input=json.dumps({"hosts": HOSTS}))
    assert (done.returncode, done.stdout, fleet.may_write(old, "hosts/web1")) == (4, "", True)


def test_a_404_for_a_token_that_another_run_deleted_is_success(fleet, relay):
    token = fleet.grant(hosts=HOSTS)["web1"]["token"]

    def delete_first(request):
        if request.method == "DELETE":
            fleet.consul.call("DELETE", request.path.removeprefix("/v1/"))
            return not_found(request)
        return None

    relay.interfere = delete_first
    assert json.loads(fleet.run("revoke", "web1", "--consul-addr", relay.url).stdout) == {"web1": True}
    assert not fleet.may_write(token, "hosts/web1")


def test_a_token_that_goes_between_the_listing_and_its_read_is_replaced(fleet, relay):
    first = fleet.grant(hosts=HOSTS)["web1"]

    def delete_first(request):
        if first["accessor"] in request.path:
            fleet.consul.call("DELETE", f"acl/token/{first['accessor']}")
            return 404, {}, b"Requested token does not exist: ACL not found"
        return None

    relay.interfere = delete_first
    second = fleet.grant("--consul-addr", relay.url, hosts=HOSTS)["web1"]
    assert second["token"] != first["token"] and fleet.may_write(second["token"], "hosts/web1")


def test_a_filtered_list_of_nodes_will_do_and_one_of_tokens_will_not(fleet, relay):
    def filtering(listing):
        def interfere(request):
            if "catalog/datacenters" in request.path:
                return 200, {}, b'["dc1", "dc2"]'
            if listing in request.path:
                return 200, {"X-Consul-Results-Filtered-By-ACLs": "true"}, b"[]"
            return relay.forward(request._replace(path=request.path.replace("dc=dc2", "dc=dc1")))

        return interfere

    relay.interfere = filtering("catalog/nodes")
    granted = fleet.grant("--consul-addr", relay.url, "--datacenter=all", hosts=HOSTS)
    assert granted["web1"]["datacenter"] == "dc1"
    assert any("catalog/nodes" in request.path for request in relay.requests)

    relay.interfere = filtering("acl/tokens")
    assert fleet.run("revoke", "web1", "--consul-addr", relay.url).returncode == 4


@pytest.mark.parametrize("limit", LIMITS)
def test_grant_and_revoke_finish_under_each_limit(fleet, relay, limit):
    # A connection that Consul has taken is never turned away.
    turns, every = count(), 1000 if limit == "connections" else 7
    relay.interfere = lambda request: LIMITS[limit] if next(turns) % every == 0 else None
    granted = fleet.grant("--consul-addr", relay.url, hosts=HOSTS)
    assert fleet.may_write(granted["web1"]["token"], "hosts/web1")
    fleet.run("revoke", *HOSTS, "--consul-addr", relay.url, check=True)
    assert not fleet.may_write(granted["web1"]["token"], "hosts/web1")


@pytest.mark.parametrize("words", [["hosts"], ["revoke", "web1"]])
def test_a_429_with_no_body_names_the_limit(fleet, relay, words):
    relay.interfere = lambda request: LIMITS["the agent's"]
    done = fleet.run(*words, "--consul-addr", relay.url, "--timeout=2s")
    assert (done.returncode, "limits.rpc_rate" in done.stderr, "Raft" in done.stderr) == (3, True, False)


def test_requests_suit_newer_servers_and_their_proxies(fleet, relay):
    token = fleet.grant("--consul-addr", relay.url, hosts=HOSTS)["web1"]["token"]
    agent = fleet.mine.agent("web1", env={**fleet.env(token), "CONSUL_HTTP_ADDR": relay.url})
    agent.stop()
    puts = [request for request in relay.requests if request.method == "PUT"]
    assert {request.headers["content-type"] for request in puts} == {"application/json"}
    assert not any("token=" in request.path for request in relay.requests)
