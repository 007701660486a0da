"""Taking a live host out of service, by a drain or a readiness check, and asking what would change."""

import json
import re
import signal
import time

import pytest

from harness import Mine, holds_for, run, wait_for
from harness.agents import report, status

PATIENCE = 40


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    """One Consul for the whole module. Each test has ids of its own."""
    with Mine(tmp_path_factory.mktemp("mine"), acl=True) as started:
        yield started


def is_served(mine, agent, function="test.ping"):
    return agent.id in mine.get(agent.id, function)


def host_rules(agent):
    done = agent.ask("policy", "host", "--config", agent.config_file, "--node", "server")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_drain_shows_at_once_and_survives_a_restart_and_a_wipe(tmp_path):
    with Mine(tmp_path) as mine:
        agent = mine.agent("web1")
        assert agent.ask("drain", "--reason", "new kernel").returncode == 0
        drained = status(agent)
        assert (drained["state"], drained["drain"]["reason"], drained["drain"]["until"]) == (
            "drained",
            "new kernel",
            None,
        )
        assert not is_served(mine, agent)
        assert mine.get("*", "test.ping", "--include-down") == {"web1": True}
        agent.stop()
        mine.consul.wipe()
        agent.start().wait_until_published()
        assert (is_served(mine, agent), status(agent)["drain"]) == (False, drained["drain"])
        assert (agent.ask("undrain").returncode, is_served(mine, agent)) == (0, True)
        assert (status(agent)["state"], status(agent)["drain"]) == ("up", None)


def test_a_drain_with_a_time_limit_ends_by_itself(mine):
    agent = mine.agent("brief")
    for flags in (["--for", "0"], ["--reason", "x" * 1025]):
        assert agent.ask("drain", *flags).returncode == 2
    assert (agent.ask("drain", "--for", "1h").returncode, is_served(mine, agent)) == (0, False)
    assert agent.ask("drain", "--for", "1s").returncode == 0
    wait_for(lambda: is_served(mine, agent), PATIENCE)


def test_a_token_with_no_rights_to_copies_still_publishes_and_drains(mine):
    agent = mine.agent("older", remember=True)
    agent.stop()
    assert mine.query("forget", "older").returncode == 0
    rules = re.sub(r".*mine/(manifests|copies|hints|unhinted|evicted)/.*\n", "", host_rules(agent))
    agent.env = mine.env(CONSUL_HTTP_TOKEN=mine.consul.new_token(rules))
    agent.start().wait_until_published()
    assert is_served(mine, agent)
    assert 'key "mine/manifests/older" { policy = "write" }' in agent.ask("status").stdout
    done = agent.ask("drain")
    assert (done.returncode, "warning" in done.stderr, is_served(mine, agent)) == (0, True, False)


def test_remember_comes_from_the_flag_the_config_or_the_minions_report(mine):
    assert status(mine.agent("by-flag", flags=["--remember"], remember=False))["remember"]
    agent = mine.agent("by-minion")
    report(agent, complete=True, remember=True)
    assert "Session" not in mine.consul.entries()["mine/manifests/by-minion"]
    report(agent, complete=True)
    assert "Session" in mine.consul.entries()["mine/manifests/by-minion"]
    report(agent, complete=True, remember=True)
    agent.configure(remember=False)
    agent.signal(signal.SIGHUP)
    wait_for(lambda: not status(agent)["remember"], PATIENCE)


def test_an_eviction_shows_in_status(mine):
    agent = mine.agent("retired")
    assert mine.query("evict", "retired").returncode == 0
    wait_for(lambda: status(agent)["state"] == "evicted", PATIENCE)
    assert [agent.ask(*words).returncode for words in (["status"], ["send", "a", "1"])] == [1, 1]
    assert mine.query("evict", "--lift", "retired").returncode == 0
    agent.wait_until_published()


def test_a_host_is_served_only_while_it_is_ready_and_a_restart_leaves_no_gap(mine, tmp_path):
    script = tmp_path / "check"
    script.write_text("exit 1")
    ready = {"command": f"sh {script}", "interval": "200ms", "timeout": "1m"}
    agent = mine.agent("checked", wait=False, ready=ready)
    wait_for(lambda: status(agent).get("state") == "unready", PATIENCE)
    assert (agent.ask("status").returncode, is_served(mine, agent)) == (1, False)
    assert status(agent)["ready"] == {"passing": False, "passed_at": None}
    began = time.time()
    script.write_text("exit 0")
    agent.wait_until_published()
    assert is_served(mine, agent) and status(agent)["ready"]["passed_at"] > began - 60

    script.write_text("sleep 60")
    before = mine.consul.entries("mine/data/test.ping/checked")
    agent.stop(signal.SIGUSR2)
    agent.start().wait_until_published()
    assert mine.consul.entries("mine/data/test.ping/checked") == before

    # A host that has withdrawn waits for a pass.
    agent.stop()
    agent.start()
    wait_for(lambda: status(agent).get("state") == "unready", PATIENCE)
    holds_for(0.5, lambda: not is_served(mine, agent))
    agent.stop()


def test_a_services_checks_hold_back_only_the_named_functions(mine):
    service = {"Name": "shop", "Check": {"TTL": "10m", "Status": "passing"}}
    mine.consul.call("PUT", "agent/service/register", service)
    ready = {"service": "shop", "interval": "200ms", "functions": ["network.ip_addrs"]}
    agent = mine.agent("partial", ready=ready)
    agent.stop()
    agent.env = mine.env(CONSUL_HTTP_TOKEN=mine.consul.new_token(host_rules(agent)))
    agent.start().wait_until_published()
    assert is_served(mine, agent, "network.ip_addrs")
    mine.consul.call("PUT", "agent/check/fail/service:shop")
    wait_for(lambda: not is_served(mine, agent, "network.ip_addrs"), PATIENCE)
    assert (is_served(mine, agent), status(agent)["state"]) == (True, "up")
    mine.consul.call("PUT", "agent/check/pass/service:shop")
    wait_for(lambda: is_served(mine, agent, "network.ip_addrs"), PATIENCE)


def test_a_test_changes_nothing_and_the_log_has_names_but_no_values(mine):
    agent = mine.agent("tested")
    document = {"functions": {"release": {"value": "hush"}}}

    def tests():
        return report(agent, "--test", **document).returncode, agent.ask(
            "delete", "--test", "release"
        ).returncode

    assert (tests(), is_served(mine, agent, "release")) == ((1, 0), False)
    assert agent.ask("send", "release", json.dumps("hush")).returncode == 0
    assert (tests(), is_served(mine, agent, "release")) == ((0, 1), True)
    assert report(agent, "--test", grains={"role": "web"}).returncode == 1
    assert agent.ask("delete", "release").returncode == 0
    wait_for(lambda: "delete: release" in agent.log)
    assert (agent.log.count("release"), "hush" in agent.log) == (2, False)


def test_the_rules_of_another_host_come_with_a_warning(tmp_path):
    (tmp_path / "agent.yaml").write_text("{id: web1, salt_config_dir: null}")
    for host_id, warns in [("web1", False), ("db1", True)]:
        places = ["--config", tmp_path / "agent.yaml", "--state-dir", tmp_path]
        done = run("consul-mine-agent", "policy", "host", "--id", host_id, *places)
        assert (done.returncode, "consul_mine.grant" in done.stderr) == (0, warns)
