"""`mine.get` in consul mode, from every place that Salt can ask."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_for

from .rig import ADDRESSES, PATIENCE, answer, failure, outcomes

WEB1, WEB2 = ({name: ADDRESSES[name]} for name in ADDRESSES)


@pytest.fixture(autouse=True)
def consul_mode(cluster):
    cluster.use()


def test_targets_mean_what_they_mean_in_salt(cluster):
    cases = [
        ("web*", "glob", ADDRESSES),
        ("db*", "glob", {}),
        ("web[2-9]$", "pcre", WEB2),
        ("web2,gone", "list", WEB2),
        (["web1", "gone"], "list", WEB1),
        ([], "list", {}),
        ("role:web", "grain", ADDRESSES),
        ("rack:row:7", "grain", ADDRESSES),
        ("saltversion:30.*", "grain_pcre", ADDRESSES),
        ("G@role:web and not web1", "compound", WEB2),
        (["G@role:web", "and", "web1"], "compound", WEB1),
        ("first", "nodegroup", WEB1),
        ("not N@first", "compound", WEB2),
        ("colour:green", "pillar", WEB2),
        ("colour:red", "pillar", {}),
        ("I@colour:blue and G@role:web", "compound", WEB1),
        ("blue", "nodegroup", WEB1),
    ]
    got = cluster.each(*(("mine.get", tgt, "addresses", kind) for tgt, kind, _ in cases))
    assert got == [expected for *_, expected in cases]


def test_answers_have_salts_shapes(cluster):
    assert cluster.each(
        ("mine.get", "web1", ["addresses"]),
        ("mine.get", "web1", "addresses,unheard.of"),
        ("mine.get", "db*", "addresses,network.ip_addrs"),
        ("mine.get", "*", "addresses", "glob", True),
        ("consul_mine.get", "*", ["addresses"], "glob", True),
    ) == [{"addresses": WEB1}, {"addresses": WEB1}, {}, WEB2, {"addresses": WEB2}]


def test_a_list_may_be_longer_than_a_command_line(cluster):
    template = """
    {%- set ids = ["web2"] %}
    {%- for n in range(20000) %}{% do ids.append("host%d.example.com" % n) %}{% endfor %}
    {{ salt["mine.get"](ids, "addresses", "list") | json }}"""
    assert (
        cluster.call("slsutil.renderer", string=json.dumps(template), default_renderer="jinja|json") == WEB2
    )


def test_states_and_templates_get_answers_that_they_can_change(cluster, tmp_path):
    answer(cluster.apply("peers", out=str(tmp_path)))
    assert json.loads((tmp_path / "sls.json").read_text()) == ADDRESSES
    assert json.loads((tmp_path / "template.json").read_text()) == {"mine": ["127.0.0.11", "more"], **WEB2}


def test_a_master_with_no_agent_gets_the_same_answer(cluster, tmp_path):
    # Salt's own mine has no such host, so only Consul can be the source.
    extra = {"grains": {"role": "web"}, "mine_functions": {"addresses": [{"mine_function": "test.ping"}]}}
    agent = cluster.mine.agent("web3", **extra)
    try:
        expected = {**ADDRESSES, "web3": True}
        assert cluster.call("mine.get", "role:web", "addresses", "grain") == expected
        assert answer(cluster.salt_run("mine.get", "role:web", "addresses", expr_form="grain")) == expected

        done = cluster.salt_run("state.orchestrate", "orchestration", "tests", pillar={"out": str(tmp_path)})
        assert done.returncode == 0, done.stdout + done.stderr
        both = {"module": expected, "runner": expected}
        assert json.loads((tmp_path / "orchestration.json").read_text()) == both

        cluster.use(include=["pillar_peers"])
        assert cluster.each(("config.get", "asked")) == [{**both, "restricted": {}}]
    finally:
        agent.stop()
        cluster.mine.query("forget", "web3")


def test_the_runner_takes_pillar_targets(cluster):
    assert answer(cluster.salt_run("consul_mine.get", "colour:green", "addresses", "pillar")) == WEB2


def test_min_hosts_counts_the_hosts_that_are_returned(cluster):
    assert cluster.call("mine.get", "*", "addresses", min_hosts=2) == ADDRESSES
    done = cluster.salt("web1", "mine.get", "*", "addresses", min_hosts=2, exclude_minion=True)
    assert "1 matching host(s) have addresses, and min_hosts is 2" in failure(done)


def test_waiting_ends_when_the_host_arrives(cluster):
    def waiting():
        return sum("--wait=" in line and "late" in line for line in cluster.recorded("arguments")) == 2

    state = {"web2": {"consul_mine": ["wait_for", {"mine_function": "late"}, {"wait": "2m"}]}}
    with ThreadPoolExecutor() as pool:
        by_get = pool.submit(cluster.salt, "web1", "mine.get", "web2", "late", wait=PATIENCE)
        by_state = pool.submit(cluster.call, "state.high", state, on="web2", queue=True)
        wait_for(waiting, PATIENCE)
        assert cluster.agents["web2"].ask("send", "late", '"here"').returncode == 0
        assert answer(by_get.result()) == {"web1": {"web2": "here"}}
        assert outcomes(by_state.result()) == {"web2": (True, {})}
    assert cluster.agents["web2"].ask("delete", "late").returncode == 0


def test_the_token_is_on_no_command_line(cluster):
    cluster.call("mine.get", "*", "addresses")
    arguments = cluster.recorded("arguments")
    assert {"get", "import", "watch"} <= {line.split()[0] for line in arguments}
    assert not any(cluster.consul["token"] in line for line in arguments)
