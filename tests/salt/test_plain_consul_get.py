"""Publishing with the agent alone and reading with Salt's own consul.get, on a minion with no extension."""

import json
import re

import pytest
import yaml

from harness import BIN, ROOT, clean_env

from .rig import STATES, Masterless, answer, failure, outcomes

# Notes each command line that the agent is given.
_RECORDER = '#!/bin/sh\necho "$*" >>{log}\nexec {program} "$@"\n'


@pytest.fixture
def minion(version, mine, tmp_path):
    recorder = tmp_path / "bin/consul-mine-agent"
    recorder.parent.mkdir()
    recorder.write_text(_RECORDER.format(log=tmp_path / "arguments", program=BIN / recorder.name))
    recorder.chmod(0o755)
    agent = mine.agent("solo")
    made = Masterless(
        version,
        tmp_path / "m",
        {**clean_env(), "PATH": f"{recorder.parent}:/usr/bin:/bin"},
        [tmp_path, STATES],
        consul={"url": mine.consul.url},
        consul_mine={"state_dir": str(agent.state_dir)},
        grains={"db": {"user": "app", "password": "hidden"}},
    )
    made.agent = agent
    return made


def populate(minion, test=False, **settings):
    return minion.salt_call(
        "state.apply", "consul_mine.populate", test=test, pillar={"consul_mine": settings}
    )


def results(done):
    """{name: (result, whether it changed)}"""
    assert done.stdout.startswith("{"), done.stdout + done.stderr
    states = outcomes(json.loads(done.stdout)["local"])
    return {name.split("-", 3)[3]: (result, bool(changes)) for name, (result, changes) in states.items()}


def test_the_lines_of_the_readme_run(minion, tmp_path):
    section = (ROOT / "README.md").read_text().split("\n## With no extension\n")[1].split("\n## ")[0]
    pillar, template = (re.search(rf"```{kind}\n(.*?)```", section, re.S)[1] for kind in ("yaml", "jinja"))
    assert "salt['consul.get']" in template and "state.apply consul_mine.populate" in section
    (tmp_path / "releases.jinja").write_text(template)
    file = {"file.managed": [{"source": "salt://releases.jinja"}, {"template": "jinja"}]}
    (tmp_path / "read.sls").write_text(json.dumps({str(tmp_path / "releases"): file}))

    assert "cannot read the releases" in failure(minion.salt_call("state.apply", "read"))
    minion.call("state.apply", "consul_mine.populate,read", pillar=yaml.safe_load(pillar))
    assert (tmp_path / "releases").read_text().strip() == "solo runs 1.4.2"


def has_secret(mine):
    return any(b"hidden" in entry["Value"] for entry in mine.consul.entries().values())


@pytest.mark.only_salt("3008")
def test_populate_honours_test_and_is_idempotent(minion, mine):
    assert minion.agent.ask("send", "old", "1").returncode == 0
    settings = {"present": {"nothing": {"value": None}}, "absent": ["old", "never"]}

    def expected(result, changes):
        return {"nothing": (result, changes), "old": (result, changes), "never": (True, False)}

    assert results(populate(minion, test=True, **settings)) == expected(None, True)
    assert mine.get("solo", "nothing,old") == {"old": {"solo": 1}}
    assert results(populate(minion, **settings)) == expected(True, True)
    assert mine.get("solo", "nothing,old") == {"nothing": {"solo": None}}
    assert results(populate(minion, **settings)) == expected(True, False)


def test_populate_says_when_it_has_nothing_to_do_and_shows_no_error_when_it_has(minion, mine):
    (idle,) = answer(populate(minion))["local"].values()
    assert idle["result"] and "neither consul_mine:present" in idle["comment"]
    assert "error" not in json.dumps(answer(populate(minion, present={"fresh": {"value": 1}})))


def test_populate_publishes_values_exactly_and_off_the_command_line(minion, mine, tmp_path):
    value = {"text": "two\nlines, a \\n, $(true) and 'quotes', é", "small": 1.5e-7}
    present = {"it's (odd)": {"value": value}, "db": {"mine_function": "grains.get", "args": ["db"]}}
    done = populate(minion, present=present)
    assert results(done) == dict.fromkeys(present, (True, True))
    assert list(mine.get("solo", "it's (odd)")["solo"].items()) == list(value.items())
    assert mine.get("solo", "db") == {"solo": {"user": "app"}}
    assert "lines" not in done.stdout + (tmp_path / "arguments").read_text()


def test_populate_fails_each_mistake_and_publishes_the_rest(minion, mine):
    mistakes = {
        "closed": {"value": "hidden", "allow_tgt": "web*"},
        "typed": {"value": "hidden", "alow_tgt": "web*"},
        "join_token": {"value": "hidden"},
        "test.exception": {"args": ["on purpose"]},
    }
    done = populate(minion, present={"good": {"value": 1}, **mistakes}, master_only="*_key, *_token")
    assert results(done) == {"good": (True, True), **dict.fromkeys(mistakes, (False, False))}
    for cause in ("needs the extension", "alow_tgt", "on purpose"):
        assert cause in failure(done)
    assert not has_secret(mine)


@pytest.mark.only_salt("3008")
def test_populate_publishes_nothing_under_a_misspelt_option(minion, mine):
    done = populate(minion, present={"join_token": {"value": "hidden"}}, master_onyl=["*_token"])
    assert "the nearest is consul_mine:master_only" in failure(done)
    assert not has_secret(mine)


@pytest.mark.only_salt("3006")
def test_populate_fails_with_the_agent(minion):
    minion.agent.stop()
    stopped = populate(minion, present={"nothing": {"value": None}}, absent=["old"])
    assert results(stopped) == {"nothing": (False, False), "old": (False, False)}
    assert "no agent is running" in failure(stopped)


@pytest.mark.only_salt("3006")
def test_the_peers_example_writes_only_names_and_addresses(minion, mine, tmp_path):
    published = {
        "web1": ["10.0.0.1"],
        "web5": ["172.17.0.1", "192.168.7.9"],
        "web2": ["x 203.0.113.9:22 weight 256 #", "10.0.0.2"],
        "web3": "x 203.0.113.9:22 weight 256 #",
        "web4\nevil": ["10.0.0.4"],
    }
    mine.fleet(
        [
            {"id": name, "grains": {}, "address": "192.168.7.9", "mine": {"ips": value}}
            for name, value in published.items()
        ]
    )
    file = tmp_path / "peers"

    def apply(**settings):
        pillar = {"consul_mine": {"peers": {"file": str(file), "fun": "ips", **settings}}}
        return minion.salt_call("state.apply", "consul_mine.examples.peers", pillar=pillar)

    answer(apply())
    assert "0 matching host(s) have network.ipaddrs" in failure(apply(fun="network.ipaddrs"))
    assert "no matching host has published an IP address" in failure(apply(tgt="web3"))
    assert file.read_text() == "web1 10.0.0.1\nweb2 10.0.0.2\nweb5 192.168.7.9\n"
