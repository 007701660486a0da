"""`consul-mine grant` and `revoke`, on a Consul that denies by default."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ROOT, Mine, free_port, host, wait_for
from harness.granting import MASTER_RULES, Fleet

# What the first `grant` made for web1: one policy for all datacenters, with the node of a Consul client.
FIRST_POLICY = json.loads((ROOT / "tests/fixtures/acl-1/policy.json").read_text())


def give_first_policy(consul):
    policy = consul.call("PUT", "acl/policy", FIRST_POLICY)
    token = {"Description": policy["Name"], "Policies": [{"ID": policy["ID"]}]}
    return consul.call("PUT", "acl/token", token)["SecretID"]


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    with Mine(tmp_path_factory.mktemp("grant"), acl=True) as started:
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
    assert (first["datacenter"], first["changes"]) == ("dc1", tested["changes"])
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
    assert fleet.may_have_a_session(token, "consul-mine.web1")
    for node in ["consul-mine.web2", "consul-mine", "web2"]:
        assert not fleet.may_have_a_session(token, node), node


def test_hosts_need_no_node_and_one_that_is_unreadable_costs_only_itself(fleet):
    outcomes = fleet.grant(code=1, hosts={"web1.a": {}, "web1.b": {}, "web2": {"functions": 7}})
    assert "unreadable" in outcomes.pop("web2")["refused"]
    assert len({outcome["token"] for outcome in outcomes.values()}) == 2
    listed = fleet.run("grant", "--list").stdout
    assert {name: facts["accessor"] for name, facts in json.loads(listed).items()} == {
        name: outcome["accessor"] for name, outcome in outcomes.items()
    }
    assert not any(outcome["token"] in listed for outcome in outcomes.values())


def test_a_policy_of_the_first_format_is_updated_in_place(mine):
    fleet, token = Fleet(mine, "mine"), give_first_policy(mine.consul)
    agent = mine.agent("web1", env=fleet.env(token), grains={"role": "web"})
    agent.ask("send", "motd", "1", check=True)
    born = mine.consul.entries()["mine/data/motd/web1"]["CreateIndex"]
    assert json.loads(fleet.run("grant", "--list").stdout)["web1"]["outdated"] is True

    granted = fleet.grant(hosts={"web1": {}})["web1"]
    assert (granted["token"], granted["changes"], granted["old_tokens"]) == (token, ["policy updated"], 0)
    assert json.loads(fleet.run("grant", "--list").stdout)["web1"]["outdated"] is False
    assert fleet.grant(hosts={"web1": {}})["web1"]["changes"] == []
    assert fleet.may_have_a_session(token, "consul-mine.web1") and fleet.may_have_a_session(token, "server")
    agent.ask("send", "motd", "2", check=True)
    assert mine.consul.entries()["mine/data/motd/web1"]["CreateIndex"] == born
    agent.stop()


def test_the_masters_token_evicts_and_writes_no_value(fleet):
    token = fleet.grant("--master")["token"]
    assert fleet.grant("--master")["token"] == token
    assert fleet.mine.query("evict", "gone", env=fleet.env(token)).returncode == 0
    assert not fleet.may_write(token, "data/f/web1")


def test_runs_at_once_all_finish_and_hand_out_the_same_tokens(fleet):
    hosts = {f"web{number}": {} for number in range(40)}
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: fleet.grant(hosts=hosts), range(3)))
    runs.append(fleet.grant(hosts=hosts))
    assert all(len({outcomes[name]["token"] for outcomes in runs}) == 1 for name in hosts)
    assert not any(outcome["old_tokens"] for outcome in runs[-1].values())
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: fleet.run("revoke", *hosts, check=True), range(2)))
    assert json.loads(fleet.run("grant", "--list").stdout) == {}


def test_200_hosts_are_granted_and_revoked_under_a_rate_limit(tmp_path):
    hosts = {f"web{number}": {} for number in range(200)}
    with Mine(tmp_path, acl=True, limits={"rpc_rate": 100, "rpc_max_burst": 100}) as mine:
        fleet = Fleet(mine)
        assert len({outcome["token"] for outcome in fleet.grant(hosts=hosts).values()}) == 200
        assert json.loads(fleet.run("revoke", *hosts, check=True).stdout) == dict.fromkeys(hosts, True)
        assert json.loads(fleet.run("grant", "--list").stdout) == {}


def test_namesakes_in_two_datacenters_each_write_only_at_home(tmp_path):
    def wan():
        return {"serf_wan": free_port()}

    with (
        Mine(tmp_path / "e", acl=True, datacenter="east", primary_datacenter="east", ports=wan()) as e,
        Mine(tmp_path / "w", acl=True, datacenter="west", primary=e.consul, ports=wan()) as w,
    ):
        east, west = Fleet(e, "mine", e.consul.token), Fleet(w, "mine", e.consul.token)
        shared = give_first_policy(e.consul)
        for mine in (e, w):
            mine.fleet([host("web1")], "--ttl=10m")
        wait_for(lambda: "web1" in west.run("grant", "--list").stdout, 90, "ACLs to replicate", every=0.5)

        def rights(token):
            return [fleet.may_write(token, "unindexed/web1") for fleet in (east, west)]

        def comes_to(token, *expected):
            wait_for(lambda: rights(token) == list(expected), 60, f"the rights {expected}", every=0.2)

        first, second = (fleet.grant(hosts={"web1": {}})["web1"] for fleet in (east, west))
        assert [(own["datacenter"], own["old_tokens"]) for own in (first, second)] == [
            ("east", 1),
            ("west", 1),
        ]
        comes_to(first["token"], True, False)
        comes_to(second["token"], False, True)
        comes_to(shared, True, True)
        for fleet, own, other in [(east, first, "west"), (west, second, "east")]:
            done = fleet.mine.query("get", "*", "f", f"--datacenter={other}", env=fleet.env(own["token"]))
            assert json.loads(done.stdout) == {"web1": True}

        assert "its namesake in west" in east.run("revoke", "web1", check=True).stderr
        comes_to(first["token"], False, False)
        comes_to(shared, False, True)
        assert rights(second["token"]) == [False, True]
        west.grant("--retire", hosts={"web1": {}})
        comes_to(shared, False, False)
        west.run("revoke", "web1", check=True)
        assert rights(second["token"]) == [False, False]


def test_a_rollout_a_rotation_and_a_revocation(fleet, tmp_path):
    hosts, file = {"web1": {"grains": {"role": "web"}}}, tmp_path / "token"
    old = fleet.grant(hosts=hosts)["web1"]["token"]
    file.write_text(old)
    env = {**fleet.env(""), "CONSUL_HTTP_TOKEN_FILE": str(file)}
    agent = fleet.mine.agent("web1", env=env, grains={"role": "web"}, remember=True)
    session = fleet.consul.entries(fleet.prefix)[f"{fleet.prefix}/hosts/web1"]["Session"]

    assert agent.ask("send", "motd", "1").returncode == 4
    wait_for(lambda: "motd (denied) since" in fleet.run("hosts", "--out", "table").stdout, 30)
    renewed = fleet.grant("--update-only", hosts={"web1": {}, "web2": {}})
    assert {name: (own["changes"], own["token"]) for name, own in renewed.items()} == {
        "web1": (["policy updated"], None)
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


def test_an_agent_takes_each_token_that_is_put_into_its_state_and_says_when_it_needs_one(fleet):
    agent = fleet.mine.agent("web1", wait=False, env=fleet.env(""))
    wait_for(lambda: "no token is set" in agent.ask("status").stderr, 30)
    file = agent.state_dir / "token"
    file.write_text(fleet.grant(hosts={"web1": {}})["web1"]["token"])
    agent.wait_until_published(60)
    fleet.mine.query("evict", "web1", env=fleet.env(fleet.consul.token), check=True)
    wait_for(lambda: "is evicted" in agent.ask("status").stderr, 30)
    fleet.run("revoke", "web1", check=True)
    fleet.mine.query("evict", "--lift", "web1", env=fleet.env(fleet.consul.token), check=True)
    wait_for(lambda: "needs a new token" in agent.ask("status").stderr, 30)
    assert agent.ask("status").returncode == 4
    file.write_text(fleet.grant(hosts={"web1": {}})["web1"]["token"])
    agent.wait_until_published(60).stop()


def test_a_token_that_an_operator_made_is_neither_given_out_nor_deleted(fleet):
    before = {policy["ID"] for policy in fleet.acl_state()[0]}
    ours = fleet.grant(hosts={"web1": {}})["web1"]["token"]
    (policy,) = {policy["ID"] for policy in fleet.acl_state()[0] if "-web1-" in policy["Name"]} - before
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
