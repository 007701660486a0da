"""The decisions of `consul_mine.check`."""

import json
from dataclasses import asdict, replace

import pytest
import yaml

from consul_mine_salt.moving import describe, verdict
from consul_mine_salt.moving.fleet import Asked, Fleet, Minion, Published, Reader, Reply
from consul_mine_salt.reading.calls import Call, Record

IPS = Call("role:web", "grain", "ips")
MIRROR = Reader("mirror", calls=[Asked(IPS, False, "rule")])
AGENTLESS = replace(MIRROR, agentless="win*")


def minion(name="web1", mine=(), values=(), reader=MIRROR, grains=(), **published):
    """One that is ready to switch, but for the arguments."""
    both = {"ips": ["10.0.0.1"]}
    settings = {"grains": {"role": "web"}, "values": {**both, **dict(values)}, **published}
    grains = {"role": "web", **dict(grains)}
    return Minion(name, {**both, **dict(mine)}, grains, Reply(reader), Published(**settings))


def windows(name="win1"):
    return Minion(name, {"ips": ["10.0.0.9"]}, reply=Reply())


def with_agentless(*minions, master=AGENTLESS):
    return Fleet(list(minions), master, matches={"win*": {m.id for m in minions if m.id.startswith("win")}})


def asking(*calls, **more):
    return replace(MIRROR, calls=list(calls), **more)


def test_a_fleet_that_is_ready_has_nothing_to_read():
    ready = [
        minion(mine={"join": "hidden"}, with_master={"join"}, reader=AGENTLESS),
        minion("web2", {"status.uptime": 1, "n": (2,)}, {"status.uptime": 2, "n": [2]}, AGENTLESS),
        minion("web3", {"grains.items": {"pid": 1}}, {"grains.items": {}}, AGENTLESS, {"pid": 1}),
        minion("web4", grains={"rack": 7}, withheld_grains=["rack"], reader=AGENTLESS),
        windows(),
    ]
    result = verdict.of(with_agentless(*ready))
    assert (result["problems"], result["notes"]) == ([], [])
    assert result["verdict"].startswith("Safe")


PROBLEMS = {
    "no minions": (Fleet([]), "No minion", "accepted their keys"),
    "master": (Fleet([minion()], master_problems=["Restart it."]), "not set up", "Restart it."),
    "no agent": (Fleet([replace(windows(), reply=Reply(MIRROR))]), "win1", "consul_mine:agentless"),
    "agent stopped": (Fleet([minion(state="stopped")]), "No agent publishes", "start it"),
    "source with no agent": (Fleet([minion(), replace(windows(), switching=False)]), "win1", "Install"),
    "stranger": (Fleet([minion()], strangers=["box"]), "no Salt key", "accept=ID"),
    "agentless too wide": (with_agentless(minion("win2", reader=AGENTLESS)), "win2", "Narrow"),
    "agentless not on master": (
        with_agentless(minion(reader=AGENTLESS), windows(), master=Reader()),
        "win1 when it is read on: the master",
        "master's config",
    ),
    "agentless not on minion": (with_agentless(minion(), windows()), "read on: web1", "pillar"),
    "silent": (Fleet([replace(minion(), reply=None)]), "did not answer: web1", "Start"),
    "no extension": (Fleet([replace(minion(), reply=Reply())]), "no extension", "sync_all"),
    "cannot read": (Fleet([replace(minion(), reply=Reply(MIRROR, "denied"))]), "says: denied", "describe"),
    "stock": (Fleet([minion(reader=Reader())]), "stock mode", "mirror"),
    "value lacking": (Fleet([minion(mine={"motd": "hidden"})]), "motd, of: web1", "mine.send"),
    "other value": (Fleet([minion(mine={"n": 1}, values={"n": True})]), "for n, of: web1", "mine.send"),
    "grain lacking": (Fleet([minion(grains={"rack": 7})]), "grain rack", "refresh_grains"),
    "grain stale": (Fleet([minion(grains={"role": "db"})]), "grain role", "mine.update"),
    "undecided": (Fleet([minion()], asking(Asked(IPS))), "1 call(s)", "{tgt: 'role:web', fun: 'ips'}"),
    "overflow": (Fleet([minion(reader=asking(overflowed=True))]), "overflowed", "accept=overflow"),
    "not kept for good": (
        Fleet(
            [minion(), minion("web2", remembers=True), minion("db1")],
            asking(Asked(IPS, True, "certificates")),
            targeted={IPS: {"web1", "web2"}},
        ),
        "for good: web1\n",
        "remember: true",
    ),
}


@pytest.mark.parametrize(("fleet", "found", "fix"), PROBLEMS.values(), ids=PROBLEMS)
def test_each_problem_is_named_with_its_fix_and_no_value(fleet, found, fix):
    result = verdict.of(fleet)
    [problem] = result["problems"]
    first_line, _, rest = problem.partition("\n")
    assert found in f"{first_line}\n" and fix in rest
    assert result["verdict"].startswith("Not safe") and "hidden" not in json.dumps(result)


BY_NODEGROUP = Asked(Call("a* and N@racked", "compound", "ips"), False, "argument")
NOTES = {
    "down": (Fleet([minion(), replace(windows("old1"), reply=None)]), "will drop out: old1"),
    "drained": (Fleet([minion(state="drained")]), "drained or unready"),
    "only in Consul": (Fleet([minion(values={"test.ping": True})]), "Only Consul has test.ping"),
    "no calls": (Fleet([minion(reader=asking())]), "No calls"),
    "unused rule": (
        Fleet([minion(reader=replace(MIRROR, rules={"a": True, "b": False}))], Reader(rules={"a": False})),
        "cover no call that has been seen: b\n",
    ),
    "private grain": (
        Fleet(
            [minion(withheld_grains=["row", "unasked", "db_pass"], private_grains=["row", "unasked"])],
            asking(BY_NODEGROUP, public_grains=["aisle"]),
            nodegroups={"racked": ["G|@row|7", "or", "G@db_pass:x", "or", "N@racked"]},
        ),
        "public_grains: ['aisle', 'row']",
    ),
}


@pytest.mark.parametrize(("fleet", "found"), NOTES.values(), ids=NOTES)
def test_a_note_does_not_fail_the_check(fleet, found):
    result = verdict.of(fleet)
    [note] = result["notes"]
    assert found in note and result["problems"] == []


def test_it_is_not_called_safe_before_a_call_has_been_seen():
    assert "Safe" not in verdict.of(NOTES["no calls"][0])["verdict"]


def test_what_is_accepted_passes():
    host = minion(mine={"old": 1}, grains={"rack": 7}, reader=replace(MIRROR, overflowed=True))
    fleet = Fleet([host], strangers=["box"])
    assert len(verdict.of(fleet)["problems"]) == 4
    assert verdict.of(fleet, ["old", "rack", "box", "overflow"])["problems"] == []


def test_a_minion_outside_the_target_needs_only_its_agent():
    source = replace(minion("db1", reader=Reader(calls=[Asked(IPS)])), switching=False)
    result = verdict.of(Fleet([minion(), source], master=None))
    assert result["verdict"].startswith("Safe to switch 1 minion")


@pytest.mark.parametrize("pick", ["include_down", "live_only"])
def test_either_printed_rule_decides_its_call(make_node, pick):
    calls = [IPS, Call("a,b", "list", "odd[1]*"), Call("G@os:Red?Hat and not a", "compound", "f")]
    decided = {Call("*", "glob", "ca"): True, Call("*", "glob", "f", False): False}
    Record(make_node()).note({**dict.fromkeys(calls, False), **decided})

    def problems(**options):
        sent = json.dumps(asdict(describe.reader(make_node(consul_mine={"mode": "mirror", **options}))))
        return verdict.of(Fleet([minion(reader=Reader.parse(json.loads(sent)))]))["problems"]

    [problem] = problems()
    rules = yaml.safe_load(problem[problem.index("consul_mine:\n") :])["consul_mine"][pick]
    assert len(rules) == len(calls)
    assert problems(**{pick: rules}) == []
    assert problems(include_down=rules, live_only=rules) == [problem]
    assert problems(include_down=True, live_only=rules) == []


def test_every_finding_at_once_stays_short_at_a_thousand_minions():
    kinds = [m for fleet, *_ in [*PROBLEMS.values(), *NOTES.values()] for m in fleet.minions]
    minions = [
        replace(kind, id=f"{kind.id}-{n}.eu-west.example.com", mine={**kind.mine, f"cert_{n}": n})
        for n, kind in enumerate((kinds * 1000)[:1000])
    ]
    master = asking(*(Asked(Call(m.id, "glob", "ips")) for m in minions))
    fleet = replace(with_agentless(*minions[:500]), minions=minions, master=master, strangers=["box"])
    result = verdict.of(fleet)
    lines = "\n".join([*result["problems"], *result["notes"]]).splitlines()
    assert len(result["problems"]) >= 12
    assert len(lines) <= 80 and len("".join(lines)) < 8000
    assert minions[-1].id in json.dumps(verdict.of(fleet, full=True))
