"""The node that a host's sessions belong to, as far as its token allows."""

import pytest

from harness import ROOT, holds_for, run, wait_for
from harness.agents import status
from harness.asking import Reader

# The rules of version 0.2 for `web1` on the node `server`, less those for index keys, which vary by machine.
OLD_RULES = ROOT / "tests/fixtures/policies-1"


def host_rules(host_id):
    nowhere = ["--salt-config-dir", "/nonexistent", "--state-dir", "/nonexistent"]
    done = run("consul-mine-agent", "policy", "host", "--id", host_id, *nowhere)
    assert done.returncode == 0, done.stderr
    return done.stdout


def agent_with(mine, host_id, rules, **config):
    return mine.agent(host_id, env=mine.env(CONSUL_HTTP_TOKEN=mine.consul.new_token(rules)), **config)


def nodes(mine):
    return [node["Node"] for node in mine.consul.call("GET", "catalog/nodes") if node["Node"] != "server"]


def nodes_in_use(mine):
    return {session["Node"] for session in mine.consul.sessions().values()}


@pytest.mark.parametrize(("kind", "better_node"), [("fleet", "consul-mine"), ("host", "consul-mine.web1")])
def test_an_old_token_publishes_on_the_clients_node_until_it_is_replaced(
    guarded, tmp_path, kind, better_node
):
    token_file = tmp_path / "token"
    index_rules = [rule for rule in host_rules("web1").splitlines() if "mine/index/" in rule]
    old_rules = "\n".join([(OLD_RULES / f"{kind}.hcl").read_text(), *index_rules])
    token_file.write_text(guarded.consul.new_token(old_rules))
    agent = guarded.agent("web1", env=guarded.env(CONSUL_HTTP_TOKEN_FILE=token_file))
    assert (nodes_in_use(guarded), nodes(guarded)) == ({"server"}, [])
    assert f'node "{better_node}"' in agent.ask("status").stdout

    guarded.consul.call("PUT", f"session/destroy/{guarded.consul.entries()['mine/hosts/web1']['Session']}")
    wait_for(lambda: guarded.get("*", "test.ping") == {"web1": True}, 30)

    rules = host_rules("web1") if kind == "host" else run("consul-mine-agent", "policy", "fleet").stdout
    token_file.write_text(guarded.consul.new_token(rules))
    with Reader(guarded, ["get", "*", "test.ping"]) as reader:
        # A new process tries for a better node at its first renewal.
        agent.kill()
        agent.start()
        wait_for(lambda: status(agent).get("session_node") == better_node, 30)
        agent.wait_until_published()
    assert reader.failures() == []
    sessions, entries = guarded.consul.sessions(), guarded.consul.entries()
    assert {sessions[entry["Session"]]["Node"] for entry in entries.values()} == {better_node}
    assert 'node "consul-mine' not in agent.ask("status").stdout


def test_a_hosts_own_node_goes_when_nothing_is_left_of_the_host(guarded):
    forgetful = agent_with(guarded, "forgetful", host_rules("forgetful"), remember=False)
    stopped, _ = (agent_with(guarded, name, host_rules(name)) for name in ["stopped", "evicted"])
    assert nodes(guarded) == ["consul-mine.evicted", "consul-mine.forgetful", "consul-mine.stopped"]

    second = agent_with(guarded, "forgetful", host_rules("forgetful"), remember=False, wait=False)
    wait_for(lambda: "held by another" in second.ask("status").stdout)
    before = guarded.consul.entries("mine/hosts/forgetful")
    assert (second.stop(), guarded.consul.entries("mine/hosts/forgetful")) == (0, before)

    assert (forgetful.stop(), stopped.stop(), guarded.query("evict", "evicted").returncode) == (0, 0, 0)
    wait_for(lambda: nodes(guarded) == ["consul-mine.stopped"])
    assert guarded.hosts("--include-down") == ["stopped"]
    assert guarded.query("forget", "stopped").returncode == 0
    assert (nodes(guarded), guarded.consul.sessions()) == ([], {})


def test_a_host_that_may_not_put_its_eviction_back_stays_out_after_a_restore(guarded):
    agent = agent_with(guarded, "web1", host_rules("web1"), ttl="1m")
    snapshot = guarded.consul.call("GET", "snapshot", raw=True)
    assert guarded.query("evict", "web1").returncode == 0
    wait_for(lambda: "evicted" in agent.ask("status").stdout and not guarded.consul.sessions())
    holds_for(3, lambda: list(guarded.consul.entries()) == ["mine/evicted/web1"])

    guarded.consul.call("PUT", "snapshot", snapshot, raw=True)
    wait_for(lambda: not guarded.consul.entries() and not guarded.consul.sessions(), 30)
    agent.stop()
    agent.start()
    wait_for(lambda: "evicted" in agent.ask("status").stdout)
    assert guarded.consul.entries() == {}
