"""A fleet goes from Salt's mine to Consul and back, by the commands and options of docs/moving.md."""

import json
import re
import shlex
from contextlib import ExitStack

import pytest
import yaml

from harness import ROOT, Mine, clean_env, run, wait_for

from .moving_fleet import GRAINS, MovingFleet
from .rig import HAS_EXTENSION, PATIENCE, STATES, Masterless, answer, failure
from .sandbox import Sandbox, needs_root, wrap

GUIDE = (ROOT / "docs/moving.md").read_text()
OPTIONS = yaml.safe_load(re.search(r"```yaml\n(.*?)```", GUIDE, re.S)[1])["consul_mine"]

QUESTIONS = [
    ("*", "name"),
    ("role:web", "network.ip_addrs,name", "grain"),
    ("web2", "ca_cert"),
    ("*", "join"),
    ("*", "swarm_token"),
    ("win*", "licence"),
    ("G@role:web and not G@password_auth:disabled", "name", "compound"),
    ("cassandra:num_tokens:8", "name", "grain"),
    ("colour:blue", "name", "pillar"),
    ("db*", "name"),
]
SENT_ONCE = [
    ("web2", "ca_cert", "-----BEGIN CERTIFICATE----- of web2", {}),
    # The sender may read this one, so it cannot tell that it is restricted.
    ("web2", "join", "hidden-1", {"allow_tgt": "web*"}),
    ("web1", "swarm_token", "hidden-2", {}),
    ("win1", "licence", "of win1", {}),
]


def let_the_user_salt_read_consul(version, sandbox, mine, folder):
    """As docs/formula.md says, on a host whose query.yaml is root's alone."""
    query_config = sandbox.path("/etc/consul-mine/query.yaml")
    query_config.parent.mkdir()
    query_config.write_text(json.dumps({"consul": {"address": mine.consul.url}}))
    query_config.chmod(0o600)
    assert "query.yaml" in failure(run(*sandbox.as_salt, "consul-mine", "hosts", "--min-hosts=0"))
    root = wrap(Masterless(version, folder, clean_env(), [STATES]), sandbox.enter)
    root.call(
        "state.apply",
        "consul_mine.config",
        pillar={"consul_mine": {"group": "salt", "token": mine.consul.token}},
    )


@pytest.fixture(
    params=[
        pytest.param(("3006", False), id="3006"),
        pytest.param(("3008", True), id="3008-as-salt", marks=needs_root),
    ]
)
def fleet(request, tmp_path_factory):
    (version, as_salt), folder = request.param, tmp_path_factory.mktemp("move")
    with ExitStack() as stack:
        sandbox = stack.enter_context(Sandbox(folder, version)) if as_salt else None
        mine = stack.enter_context(Mine(folder / "store", acl=True))
        if sandbox:
            folder.chmod(0o755)
            let_the_user_salt_read_consul(version, sandbox, mine, folder / "root")
        yield stack.enter_context(MovingFleet(version, folder / "f", mine, sandbox))


def from_guide(fleet, line, *more):
    assert f"\n{line}\n" in GUIDE
    program, *words = shlex.split(line)
    if program == "salt":
        return fleet.call(GRAINS, *words[1:])
    return fleet.master.run(program, *words, *more)


def switch(fleet, mode):
    fleet.set_options({**OPTIONS, "mode": mode})
    from_guide(fleet, "salt '*' saltutil.refresh_pillar wait=True")
    modes = dict.fromkeys(GRAINS, mode)
    wait_for(lambda: fleet.call(GRAINS, "config.get", "consul_mine:mode") == modes, PATIENCE, every=0.5)


def problems(done):
    assert done.returncode == 1, done.stdout + done.stderr
    return "\n".join(json.loads(done.stdout)["problems"])


@pytest.mark.timeout(900)
def test_there_and_back_by_the_guide(fleet):
    fleet.call(GRAINS, "mine.update")
    for sender, name, value, acl in SENT_ONCE:
        fleet.call([sender], "mine.send", name, mine_function="test.echo", text=json.dumps(value), **acl)
    wait_for(lambda: all(fleet.answers(QUESTIONS[:-1])["web1"]), PATIENCE, "Salt's mine to fill", every=0.5)
    salts = fleet.answers(QUESTIONS)
    assert (salts["web1"][3], salts["win1"][3]) == ({"web2": "hidden-1"}, {})
    assert sorted(salts["web1"][6]) == ["web2", "win1"]

    # 1. Install.
    for agent in fleet.agents.values():
        fleet.mine.start(agent).wait_until_published(PATIENCE)
    answer(from_guide(fleet, "salt-run saltutil.sync_all"))
    from_guide(fleet, "salt '*' saltutil.sync_all")
    wait_for(
        lambda: all(fleet.call(GRAINS, "slsutil.renderer", **HAS_EXTENSION).values()), PATIENCE, every=0.5
    )
    assert fleet.answers(QUESTIONS) == salts

    # 2. See what is in the way.
    found = problems(from_guide(fleet, "salt-run consul_mine.check"))
    assert re.search("look like secrets.*swarm_token", found), found
    assert "drop out of every answer: win1" in found and "stock mode" in found

    # 3. Mirror.
    switch(fleet, OPTIONS["mode"])
    from_guide(fleet, "salt '*' mine.update")
    assert fleet.answers(QUESTIONS) == salts

    # 4. Copy. The guide's line is the one that check prints.
    copy = "salt-run consul_mine.copy names=ca_cert"
    assert answer(from_guide(fleet, f"{copy} test=True")) == {
        "would_copy": {"ca_cert": "web2"},
        "would_mark": {"join": "web2", "swarm_token": "web1"},
    }
    lost, fix, filtered, _ = problems(from_guide(fleet, "salt-run consul_mine.check")).splitlines()
    assert lost == "Only Salt's mine has ca_cert, join, swarm_token, of: web1, web2"
    assert fix.endswith(f"run: {copy}")
    assert filtered == "The secret filter changes the value of grains.items, on: web1"
    assert answer(from_guide(fleet, copy)).keys() == {"copied", "marked"}
    assert answer(from_guide(fleet, copy)) == {"comment": "There is nothing to copy."}
    verdict = answer(from_guide(fleet, "salt-run consul_mine.check", "accept=grains.items"))
    assert "withholds the grain cassandra:num_tokens, password_auth, on: web1" in "".join(verdict["notes"])
    assert not any(b"hidden" in entry["Value"] for entry in fleet.mine.consul.entries().values())
    jobs = [file.read_bytes() for file in (fleet.master.folder / "var/cache").rglob("*.p") if file.is_file()]
    copy_jobs = [job for job in jobs if b"consul_mine.copy" in job or b"not_listed" in job]
    assert copy_jobs and not any(b"hidden" in job or b"CERTIFICATE" in job for job in copy_jobs)

    # 5. Switch.
    switch(fleet, "consul")
    assert fleet.answers(QUESTIONS) == salts
    assert answer(fleet.master.run("salt-run", "mine.get", *QUESTIONS[6])) == salts["web1"][6]
    fleet.call(["web1"], "mine.send", "later", mine_function="test.echo", text="in consul mode")
    # It is Consul that answers: a host that leaves is gone, but for what an include_down rule covers.
    fleet.agents["web2"].stop()
    names, certificate = fleet.answers([QUESTIONS[0], QUESTIONS[2]])["web1"]
    assert (sorted(names), certificate) == (["web1", "win1"], salts["web1"][2])

    # Going back.
    switch(fleet, "stock")
    later = {"web1": "in consul mode"}
    assert fleet.answers([*QUESTIONS, ("*", "later")]) == {name: [*got, later] for name, got in salts.items()}

    fleet.daemons["web1"].kill()
    with fleet.master.configured(timeout=2):
        done = fleet.master.run("salt-run", "consul_mine.copy", "web1")
    assert (done.returncode, json.loads(done.stdout)["unreached"]) == (1, ["web1"])
