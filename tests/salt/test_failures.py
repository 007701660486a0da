"""A failure must reach the exit code, by every way of calling."""

import pytest

from .rig import ADDRESSES, failure, in_order

BROKEN = "G@role:web and ("


def ask_in_every_way(cluster, tgt, out):
    question = (tgt, "addresses", "compound")
    batch = ("--batch-size", "1", "--failhard")
    for name in ("sls.json", "template.json"):
        (out / name).write_text("as it was")
    ways = {
        "salt": cluster.salt("web1", "mine.get", *question),
        "batch": cluster.salt("web*", "mine.get", *question, flags=batch),
        "salt-call": cluster.minions["web1"].run("salt-call", "mine.get", *question),
        "salt-run": cluster.salt_run("mine.get", *question),
        "state.apply": cluster.apply("peers", out=str(out), tgt=tgt),
    }
    assert [file.read_text() for file in out.iterdir()] == ["as it was"] * 2
    assert ways["batch"].stdout.count("consul-mine: error") == 1, "--failhard went on to the second minion"
    return {way: failure(done) for way, done in ways.items()}


def test_a_broken_target(cluster, tmp_path):
    cluster.use()
    cause = cluster.mine.query("get", "-C", BROKEN, "addresses").stderr.splitlines()[0]
    for way, said in ask_in_every_way(cluster, BROKEN, tmp_path).items():
        assert cause in said.replace('\\"', '"'), way


@pytest.fixture
def outage(cluster):
    cluster.use(options={"timeout": "1s"})
    cluster.mine.consul.kill()
    yield
    cluster.mine.consul.start()
    for agent in cluster.agents.values():
        agent.wait_until_published(120)
    cluster.use()
    cluster.call("mine.update", clear=True)


def test_consul_is_down(cluster, outage, tmp_path):
    address = cluster.consul["url"].removeprefix("http://")
    with cluster.master.configured(consul_mine={"mode": "consul", "timeout": "1s"}):
        for way, said in ask_in_every_way(cluster, "G@role:web", tmp_path).items():
            assert address in said, way

    # The master could answer this one, with no way to tell the living from the dead.
    assert address in failure(cluster.salt("web1", "mine.get", "colour:blue", "addresses", "pillar"))
    assert "consul-mine-agent: error" in failure(cluster.salt("web1", "mine.send", "test.echo", "both"))

    with cluster.master.configured(consul_mine={"timeout": "1s"}):
        assert address in failure(cluster.salt_run("consul_mine.compare"))

    cluster.use("mirror", options={"timeout": "1s"})
    assert cluster.call("mine.send", "test.true") is True
    assert "Mirroring the mine to Consul" in cluster.daemons["web1"].log
    got = cluster.call("mine.get", "*", "addresses,test.echo")
    assert got == {"addresses": ADDRESSES, "test.echo": {"web1": "both"}}


def test_a_denied_token_is_not_an_empty_answer(cluster):
    token = cluster.mine.consul.new_token('key_prefix "other/" { policy = "read" }')
    cluster.use(consul={**cluster.consul, "token": token})
    assert "denied" in failure(cluster.salt("web1", "mine.get", "*", "addresses")).lower()


def test_bad_arguments_are_named(cluster):
    cluster.use()
    calls = {
        "no_such_type": {"tgt_type": "no_such_type"},
        "min_hosts is -1": {"min_hosts": -1},
        "wait is 'soon'": {"wait": "soon"},
        "a term should follow": {"tgt": "I@colour:blue and (", "tgt_type": "compound"},
        "fun is ''": {"fun": ""},
        "is not a target": {"tgt": ["web1"], "tgt_type": "grain"},
        "min_hosts is 3": {"min_hosts": 3, "wait": "100ms"},
    }
    states = in_order(*(("mine.get", {"tgt": "*", "fun": "addresses", **bad}) for bad in calls.values()))
    said = failure(cluster.salt("web1", "state.high", states, queue=True))
    assert said.count('"result": false') == len(calls)
    for cause in calls:
        assert cause in said


def test_an_unknown_mode_is_not_stock(cluster):
    cluster.use("Consul")
    assert "use stock, mirror or consul" in failure(cluster.salt("web1", "mine.get", "*", "addresses"))
