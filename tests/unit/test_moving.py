"""The decisions of `consul_mine.check` and `consul_mine.copy`."""

import json
import shlex
from dataclasses import replace

import pytest
from salt.utils.mine import wrap_acl_structure

from consul_mine_salt.moving import verdict
from consul_mine_salt.moving.fleet import Fleet, Minion, Options, Published, Reply

MIRROR = Options("mirror", functions={"ips": "network.ip_addrs"})
CLOSED = wrap_acl_structure("hidden", "web*")
AGENTLESS = replace(MIRROR, agentless="win*")


def minion(name="web1", mine=(), values=(), options=MIRROR, grains=(), **published):
    """One that is ready to switch, but for the arguments."""
    both = {"ips": ["10.0.0.1"]}
    settings = {"remembers": True, "grains": {"role": "web"}, "values": {**both, **dict(values)}, **published}
    return Minion(
        name, {**both, **dict(mine)}, {"role": "web", **dict(grains)}, Reply(options), Published(**settings)
    )


def windows(name="win1"):
    return Minion(name, {"ips": ["10.0.0.9"]}, reply=Reply())


def with_agentless(*minions, master=AGENTLESS):
    return Fleet(list(minions), master, {"win*": {m.id for m in minions if m.id.startswith("win")}})


def defining(**functions):
    return replace(MIRROR, functions={**MIRROR.functions, **functions})


def test_a_fleet_that_is_ready_has_nothing_to_read():
    ready = [
        minion(mine={"join": CLOSED}, markers={"join"}, options=AGENTLESS),
        minion(
            "web2", {"status.uptime": 1, "n": {1: (2,)}}, {"status.uptime": 2, "n": {"1": [2]}}, AGENTLESS
        ),
        minion(
            "web3", {"grains.items": {"pid": 1, "a": 2}}, {"grains.items": {"a": 2}}, AGENTLESS, {"pid": 1}
        ),
        windows(),
    ]
    result = verdict.of(with_agentless(*ready))
    assert (result["problems"], result["notes"]) == ([], [])
    assert result["verdict"].startswith("Safe")


PROBLEMS = {
    "no minions": (Fleet([]), "no minions", "accepted their keys"),
    "no agent": (Fleet([replace(windows(), reply=Reply(MIRROR))]), "win1", "consul_mine:agentless"),
    "agent stopped": (Fleet([minion(state="stopped")]), "No agent publishes", "start it"),
    "agentless too wide": (with_agentless(minion("win2", options=AGENTLESS)), "win2", "Narrow"),
    "agentless not on master": (
        with_agentless(minion(options=AGENTLESS), windows(), master=Options()),
        "win1 when it is read on: the master",
        "master's config",
    ),
    "agentless not on minion": (with_agentless(minion(), windows()), "read on: web1", "pillar"),
    "silent": (Fleet([replace(minion(), reply=None)]), "did not answer: web1", "Start"),
    "no extension": (Fleet([replace(minion(), reply=Reply())]), "no extension", "sync_all"),
    "cannot read": (Fleet([replace(minion(), reply=Reply(MIRROR, "denied"))]), "says: denied", "describe"),
    "stock": (Fleet([minion(options=Options())]), "stock mode", "mirror"),
    "sent once": (Fleet([minion(mine={"motd": "hi"})]), "motd, of: web1", "consul_mine.copy names=motd"),
    "allow_tgt": (Fleet([minion(mine={"join": CLOSED})]), "join", "consul_mine.copy"),
    "other value": (Fleet([minion(mine={"n": 1}, values={"n": True})]), "another value", "mine.send"),
    "public in Consul": (Fleet([minion(mine={"ips": CLOSED})]), "another value", "mine.send"),
    "filtered": (
        Fleet([minion("db1", {"n": 8}, {"n": ""}, defining(n="grains.get"), withheld_grains=["num_tokens"])]),
        "secret filter changes the value of n",
        "public_grains",
    ),
    "grain lacking": (Fleet([minion(grains={"rack": 7})]), "grain rack", "refresh_grains"),
    "grain stale": (Fleet([minion(grains={"role": "db"})]), "grain role", "mine.update"),
    "secret key": (Fleet([minion(mine={"db": [{"password": "hidden"}]})]), "secrets", "allow_tgt"),
    "secret that only Consul has": (Fleet([minion(values={"api_token": "hidden"})]), "api_token", "accept"),
    "private key": (Fleet([minion(mine={"n": "hidden PRIVATE KEY"})]), "secrets", "accept"),
    "mine_get": (
        Fleet([minion(), minion("db1")], mine_get={"web.*": ["ips"]}),
        "would see: ips",
        "accept=mine_get",
    ),
    "rule with no memory": (
        Fleet([minion(remembers=False)], Options(include_down=[{"fun": "*", "tgt": None}])),
        "do not remember: web1",
        "consul_mine:remember",
    ),
}


@pytest.mark.parametrize(("fleet", "found", "fix"), PROBLEMS.values(), ids=PROBLEMS)
def test_each_problem_is_named_with_its_fix_and_no_value(fleet, found, fix):
    result = verdict.of(fleet)
    [(first_line, second_line)] = [problem.splitlines() for problem in result["problems"]]
    assert found in first_line and fix in second_line
    assert result["verdict"].startswith("Not safe") and "hidden" not in json.dumps(result)


NOTES = {
    "down": (Fleet([replace(windows("old1"), reply=None)]), "will drop out: old1"),
    "drained": (Fleet([minion(state="drained")]), "drained or unready"),
    "stranger": (Fleet([minion()], strangers=["box"]), "no Salt key"),
    "default function": (Fleet([minion(values={"test.ping": True})]), "Only Consul has test.ping"),
    "withheld": (
        Fleet([minion(grains={"cassandra": {"num_tokens": 8}}, withheld_grains=["cassandra:num_tokens"])]),
        "withholds the grain cassandra:num_tokens",
    ),
    "forgets": (Fleet([minion(remembers=False)]), "do not remember"),
    "certificate": (Fleet([minion(mine={"ca_cert": 1}, values={"ca_cert": 1})]), "down: ca_cert"),
    "public key": (Fleet([minion(mine={"n": "ssh-rsa A"}, values={"n": "ssh-rsa A"})]), "down: n"),
    "open ACL": (Fleet([minion()], mine_get={".*": [".*"]}), "mine_get ACL does not apply"),
}


@pytest.mark.parametrize(("fleet", "found"), NOTES.values(), ids=NOTES)
def test_a_note_does_not_fail_the_check(fleet, found):
    result = verdict.of(fleet)
    [note] = result["notes"]
    assert found in note and result["problems"] == []


@pytest.mark.parametrize(
    ("fun", "tgt", "is_covered"), [("ca_*", None, True), ("ca_cert", "ca", True), ("*", "zk*", False)]
)
def test_a_certificate_is_listed_until_a_rule_covers_it(fun, tgt, is_covered):
    host = minion(mine={"ca_cert": 1}, values={"ca_cert": 1})
    notes = verdict.of(Fleet([host], Options(include_down=[{"fun": fun, "tgt": tgt}])))["notes"]
    assert (notes == []) == is_covered


def test_what_is_accepted_passes():
    host = minion(
        mine={"old": 1, "n": 1, "api_token": 1}, values={"n": 2, "api_token": 1}, grains={"rack": 7}
    )
    fleet = Fleet([host], mine_get={})
    assert len(verdict.of(fleet)["problems"]) == 5
    assert verdict.of(fleet, ["old", "n", "api_token", "rack", "mine_get"])["problems"] == []


def test_the_copy_line_lists_only_what_needs_naming_and_is_safe_to_paste():
    mine = {
        "motd": 1,
        "a;b $(c)": 1,
        "defined": 1,
        "join": CLOSED,
        "docker.ps": 1,
        "api_token": 1,
        "\x1b[2J": 1,
    }
    problems = verdict.of(Fleet([minion(mine=mine, options=defining(defined="test.ping"))]))["problems"]
    line = problems[-1].rpartition("run: ")[2]
    assert shlex.split(line) == ["salt-run", "consul_mine.copy", "names=a;b $(c),motd"]
    assert "\x1b" not in "".join(problems)


def test_every_finding_at_once_fits_a_screen_at_a_thousand_minions():
    kinds = [m for fleet, *_ in [*PROBLEMS.values(), *NOTES.values()] for m in fleet.minions]
    minions = [
        replace(kind, id=f"{kind.id}-{n}.eu-west.example.com", mine={**kind.mine, f"cert_{n}": n})
        for n, kind in enumerate((kinds * 1000)[:1000])
    ]
    fleet = replace(with_agentless(*minions[:500]), minions=minions, mine_get={}, strangers=["box"])
    result = verdict.of(fleet)
    lines = "\n".join([*result["problems"], *result["notes"]]).splitlines()
    assert len(result["problems"]) >= 12
    assert len(lines) <= 44 and len("".join(lines)) < 6000
    assert minions[-1].id in json.dumps(verdict.of(fleet, full=True))
