"""`consul-mine grant` and `revoke`, on a Consul that denies by default."""

import json
import urllib.error
import uuid

import pytest

from harness import Mine, run, wait_for
from harness.consul import CONSUL

MASTER_RULES = 'acl = "write"\nnode_prefix "" { policy = "read" }\nkey_prefix "" { policy = "list" }'


class Fleet:
    """A mine of its own in the shared Consul, and a master that may grant tokens for it."""

    def __init__(self, mine):
        self.mine, self.consul, self.prefix = mine, mine.consul, uuid.uuid4().hex
        self.master_token = self.consul.new_token(MASTER_RULES)

    def env(self, token):
        return self.mine.env(CONSUL_MINE_PREFIX=self.prefix, CONSUL_HTTP_TOKEN=token)

    def run(self, *words, **options):
        return self.mine.query(*words, env=self.env(self.master_token), **options)

    def grant(self, *flags, code=0, **document):
        done = self.run("grant", *flags, input=json.dumps(document))
        assert done.returncode == code, done.stdout + done.stderr
        return json.loads(done.stdout)

    def may_write(self, token, key):
        done = run(CONSUL, "kv", "delete", f"{self.prefix}/{key}", env=self.env(token))
        assert done.returncode == 0 or "403" in done.stderr, done.stderr
        return done.returncode == 0

    def acl_state(self):
        return [self.consul.call("GET", f"acl/{kind}") for kind in ("policies", "tokens")]


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    with Mine(tmp_path_factory.mktemp("grant"), acl=True) as started:
        for node in ("web1", "web2", "box"):
            started.consul.call("PUT", "catalog/register", {"Node": node, "Address": "127.0.0.1"})
        yield started


@pytest.fixture
def fleet(mine):
    return Fleet(mine)


def test_a_test_run_and_a_second_run_change_nothing(fleet):
    hosts = {"web1.example": {"functions": ["f"], "grains": {"role": "web"}}}
    before = fleet.acl_state()
    tested = fleet.grant("--test", hosts=hosts)["web1.example"]
    assert (tested["token"], fleet.acl_state()) == (None, before)
    first = fleet.grant(hosts=hosts)["web1.example"]
    assert (first["node"], first["changes"]) == ("web1", tested["changes"])
    assert first["changes"] == ["policy created", "token created"]
    before = fleet.acl_state()
    assert fleet.grant(hosts=hosts)["web1.example"] == {**first, "changes": []}
    fleet.grant("--test", "--rotate", hosts={"web1.example": {"functions": ["g"]}})
    assert json.loads(fleet.run("revoke", "--test", "web1.example").stdout) == {"web1.example": True}
    assert fleet.acl_state() == before


def test_a_token_covers_its_own_host_whatever_the_host_says(fleet):
    claim = f'key "{fleet.prefix}/data/g/web2" {{ policy = "write" }}\nsession "web2" {{ policy = "write" }}'
    said = {"functions": ["f/web2", "../hosts"], "grains": {"id": "web2", "role": "web/web2"}, "rules": claim}
    token = fleet.grant(hosts={"web1": said})["web1"]["token"]
    assert all(fleet.may_write(token, key) for key in ["hosts/web1", "data/g/web1", "copies/web1/grains"])
    for key in [
        "hosts/web2",
        "hosts/web10",
        "data/g/web2",
        "data/f/web2",
        "copies/web10/grains",
        "evicted/web1",
    ]:
        assert not fleet.may_write(token, key), key
    fleet.consul.token, management = token, fleet.consul.token
    try:
        assert fleet.consul.call("PUT", "session/create", {"Node": "web1", "Checks": []})
        with pytest.raises(urllib.error.HTTPError, match="403"):
            fleet.consul.call("PUT", "session/create", {"Node": "web2", "Checks": []})
    finally:
        fleet.consul.token = management


def test_a_host_with_no_node_of_its_own_is_refused_and_the_rest_are_granted(fleet):
    hosts = {"web1.a": {}, "db1": {}, "db2": {}, "web2": {"functions": 7}}
    outcomes = fleet.grant(code=1, hosts=hosts, fleet=["web1.b"], nodes={"db2": "box"})
    assert "shares the Consul node web1 with web1.b" in outcomes["web1.a"]["refused"]
    assert "has no node" in outcomes["db1"]["refused"] and "unreadable" in outcomes["web2"]["refused"]
    assert outcomes["db2"]["node"] == "box"
    assert "with db2" in fleet.grant(code=1, hosts={"box": {}})["box"]["refused"]


def test_a_rollout_a_rotation_and_a_revocation(fleet, tmp_path):
    hosts, file = {"web1": {"grains": {"role": "web"}}}, tmp_path / "token"
    old = fleet.grant(hosts=hosts)["web1"]["token"]
    file.write_text(old)
    env = {**fleet.env(""), "CONSUL_HTTP_TOKEN_FILE": str(file)}
    agent = fleet.mine.agent("web1", env=env, session_node="web1", grains={"role": "web"}, remember=True)
    session = fleet.consul.entries(fleet.prefix)[f"{fleet.prefix}/hosts/web1"]["Session"]

    assert agent.ask("send", "motd", "1").returncode == 4
    wait_for(lambda: "motd (denied) since" in fleet.run("hosts", "--out", "table").stdout, 30)
    renewed = fleet.grant("--update-only", hosts={"web1": {}, "web2": {}})
    assert renewed == {
        "web1": {"changes": ["policy updated"], "node": "web1", "old_tokens": 0, "token": None}
    }
    assert agent.ask("send", "motd", "2").returncode == 0
    wait_for(lambda: f"{fleet.prefix}/unindexed/web1" not in fleet.consul.entries(fleet.prefix), 60)

    rotated = fleet.grant("--rotate", hosts=hosts)["web1"]
    assert rotated["old_tokens"] == 1 and agent.ask("send", "motd", "3").returncode == 0
    file.write_text(rotated["token"])
    retired = fleet.grant("--retire", hosts=hosts)["web1"]
    assert retired == {**rotated, "changes": ["old tokens deleted"], "old_tokens": 0}
    assert not fleet.may_write(old, "data/motd/web1")
    assert agent.ask("send", "motd", "4").returncode == 0
    assert json.loads(fleet.mine.query("get", "-G", "role:web", "motd", env=env).stdout) == {"web1": 4}
    assert fleet.consul.entries(fleet.prefix)[f"{fleet.prefix}/hosts/web1"]["Session"] == session

    assert json.loads(fleet.run("revoke", "web1", "web2").stdout) == {"web1": True, "web2": False}
    assert not fleet.may_write(rotated["token"], "data/motd/web1")
    assert json.loads(fleet.run("revoke", "web1").stdout) == {"web1": False}


def test_a_token_that_an_operator_made_is_neither_given_out_nor_deleted(fleet):
    before = {policy["ID"] for policy in fleet.acl_state()[0]}
    ours = fleet.grant(hosts={"web1": {}})["web1"]["token"]
    (policy,) = {policy["ID"] for policy in fleet.acl_state()[0]} - before
    theirs = fleet.consul.call("PUT", "acl/token", {"Policies": [{"ID": policy}]})
    assert fleet.grant("--retire", hosts={"web1": {}})["web1"]["token"] == ours
    fleet.run("revoke", "web1", check=True)
    assert fleet.consul.call("GET", f"acl/token/{theirs['AccessorID']}")


@pytest.mark.parametrize(
    "rules", ['acl = "write"', MASTER_RULES.replace("write", "read"), 'node "x" {policy="read"}']
)
def test_a_master_that_lacks_a_right_is_told_which_it_needs(fleet, rules):
    fleet.master_token = fleet.consul.new_token(rules)
    done = fleet.run("grant", input='{"hosts": {"web1": {}}}')
    assert (done.returncode, done.stdout, 'acl = "write"' in done.stderr) == (4, "", True)
