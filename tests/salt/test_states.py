"""The state module and the formula. The cluster tests apply the formula under systemd."""

import yaml

from harness import run

from .rig import STATES, answer, failure, outcomes

EXAMPLE = yaml.safe_load((STATES / "consul_mine/pillar.example").read_text())


def populate(cluster, test=False, **settings):
    pillar = {"consul_mine": settings}
    states = cluster.call("state.apply", "consul_mine.populate", test=test, queue=True, pillar=pillar)
    return list(outcomes(states).values())


def test_present_and_absent_are_idempotent_and_honour_test(cluster):
    cluster.use()
    present = {
        **EXAMPLE["consul_mine"]["present"],
        "closed": {"value": "one", "allow_tgt": "web2"},
        # The agent takes pid out of this one.
        "filtered": {"mine_function": "grains.item", "args": ["pid", "id"]},
    }
    names = sorted(present)
    present = {name: present[name] for name in names}

    assert populate(cluster, test=True, present=present) == [(None, {name: "published"}) for name in names]
    assert cluster.mine.get("web1", "release") == {}
    assert populate(cluster, present=present) == [(True, {name: "published"}) for name in names]
    assert cluster.mine.get("web1", "kernel,release") == {
        "kernel": {"web1": "Linux"},
        "release": {"web1": {"version": "1.4.2"}},
    }
    assert populate(cluster, test=True, present=present) == [(True, {})] * 4

    present["closed"]["value"] = "two"
    present["release"] = {"value": None}
    assert populate(cluster, present=present) == [
        (True, {"closed": "updated"}),
        (True, {}),
        (True, {}),
        (True, {"release": "updated"}),
    ]

    assert populate(cluster, test=True, absent=names) == [(None, {name: "withdrawn"}) for name in names]
    assert populate(cluster, absent=[*names, "never"]) == [
        *((True, {name: "withdrawn"}) for name in names),
        (True, {}),
    ]
    assert cluster.mine.get("web1", "release") == {}


def test_states_fail_with_the_cause(cluster):
    cluster.use()
    states = {
        "both": {"consul_mine": ["present", {"value": 1}, {"mine_function": "test.ping"}]},
        "test.exception": {"consul_mine": ["present", {"args": ["on purpose"]}]},
        "web*": {
            "consul_mine": ["wait_for", {"mine_function": "addresses"}, {"min_hosts": 3}, {"wait": "100ms"}]
        },
    }
    said = failure(cluster.salt("web1", "state.high", states, queue=True))
    assert said.count('"result": false') == 3
    for cause in ("either value, or mine_function", "on purpose", "and min_hosts is"):
        assert cause in said

    states = {"web*": {"consul_mine": ["wait_for", {"mine_function": "addresses"}, {"min_hosts": 3}]}}
    assert outcomes(cluster.call("state.high", states, test=True, queue=True)) == {"web*": (None, {})}


def test_the_examples_let_only_names_and_addresses_through(cluster, tmp_path):
    hosts, config = tmp_path / "hosts", tmp_path / "haproxy.cfg"
    hosts.write_text("127.0.0.1 localhost\n")
    common = {"tgt": "web*", "tgt_type": "glob", "fun": "addresses"}
    settings = {
        "hosts": {**common, "file": str(hosts)},
        "haproxy": {**common, "config": str(config), "bind": "127.0.0.1:8000", "reload": "/bin/true"},
        "consul_config_dir": str(tmp_path),
    }
    cluster.use()
    odd = [
        {"id": "web odd", "grains": {}, "mine": {"addresses": "::1"}},
        {
            "id": "web-docker",
            "grains": {},
            "address": "192.168.7.9",
            "mine": {"addresses": ["172.17.0.1", "192.168.7.9"]},
        },
        {"id": "web-empty", "grains": {}, "mine": {"addresses": []}},
        {"id": "web-text", "grains": {}, "mine": {"addresses": ["::1%lo\nlisten more", 5, "127.0.0.13"]}},
    ]
    with cluster.other_hosts(*odd):
        sls = "consul_mine.examples.hosts,consul_mine.examples.haproxy,consul_mine.consul_client"
        answer(cluster.apply(sls, consul_mine=settings))

    assert [line for line in hosts.read_text().splitlines() if not line.startswith("#")] == [
        "127.0.0.1 localhost",
        "192.168.7.9 web-docker",
        "127.0.0.13 web-text",
        "127.0.0.11 web1",
        "127.0.0.12 web2",
    ]
    assert [line.split()[1:3] for line in config.read_text().splitlines() if " server web" in line] == [
        ["web_odd", "::1:8080"],
        ["web-docker", "192.168.7.9:8080"],
        ["web-text", "127.0.0.13:8080"],
        ["web1", "127.0.0.11:8080"],
        ["web2", "127.0.0.12:8080"],
    ]
    assert run("haproxy", "-c", "-f", config, env=cluster.env).returncode == 0

    client_setting = tmp_path / "zz-consul-mine.hcl"
    assert client_setting.read_text() == "leave_on_terminate = false\nskip_leave_on_interrupt = true\n"
    consul, _, _, consul_config = cluster.mine.consul.command
    assert run(consul, "validate", consul_config, client_setting).returncode == 0


def test_the_formula_renders_the_example_pillar(cluster, tmp_path):
    cluster.use()
    chunks = cluster.call("state.show_low_sls", "consul_mine,consul_mine.clean", queue=True, pillar=EXAMPLE)
    by_id = {chunk["__id__"]: chunk for chunk in chunks}
    assert by_id["consul-mine-package"]["sources"] == [
        {"consul-mine": EXAMPLE["consul_mine"]["package"]["source"]}
    ]
    assert by_id["consul-mine-config"]["dataset"] == EXAMPLE["consul_mine"]["agent"]

    agent = cluster.agents["web1"]
    config = tmp_path / "agent.yaml"
    config.write_text(yaml.safe_dump({**by_id["consul-mine-config"]["dataset"], "salt_config_dir": None}))
    checked = run(
        agent.command[0], "check", "--config", config, "--grain", "role=web", "--state-dir", tmp_path
    )
    assert checked.returncode == 0, checked.stderr
