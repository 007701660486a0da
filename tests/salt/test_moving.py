"""A fleet moves from Salt's mine to Consul by the commands and options of docs/salt.md, and lives there."""

import json
import random
import re
import shlex
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import yaml

from harness import ROOT, Mine, clean_env, run, wait_for

from .moving_fleet import GRAINS, MovingFleet
from .rig import HAS_EXTENSION, PATIENCE, STATES, Masterless, answer, failure, outcomes
from .sandbox import Sandbox, needs_root, wrap

pytestmark = pytest.mark.timeout(900)

GUIDE = (ROOT / "docs/salt.md").read_text().split("\n## Moving over\n")[1].split("\n## ")[0]
MIRROR, RULES = (
    yaml.safe_load(text)["consul_mine"] for text in re.findall(r"```yaml\n(.*?)```", GUIDE, re.S)
)
MOVED = {**MIRROR, **RULES, "mode": "consul"}

CERTIFICATE = "-----BEGIN CERTIFICATE----- of web2"
SENT_ONCE = [
    *((name, "zk_addr", f"{name}:2181", {}) for name in GRAINS),
    ("web2", "ca_cert", CERTIFICATE, {}),
    # The sender may read this one, so it cannot tell that it is restricted.
    ("web2", "join", "hidden-1", {"allow_tgt": "web*"}),
    ("web1", "swarm_token", "hidden-2", {}),
]
QUESTIONS = [
    (question, {"include_down": False})
    for question in [
        *(
            ("*", name)
            for name in ("address", "zk_addr", "ca_cert", "join", "swarm_token", "network.ip_addrs")
        ),
        ("G@roles:web and not G@password_auth:disabled", "address", "compound"),
        ("aisle:a", "zk_addr", "grain"),
    ]
]


def let_the_user_salt_read_consul(version, sandbox, mine, folder):
    """As docs/salt.md says, on a host whose query.yaml is root's alone."""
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


def on_one_worker(version, as_salt, *marks):
    group = pytest.mark.xdist_group(f"moving-{version}")
    return pytest.param((version, as_salt), id=version + "-as-salt" * as_salt, marks=[group, *marks])


@pytest.fixture(
    scope="module", params=[on_one_worker("3006", False), on_one_worker("3008", True, needs_root)]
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


def from_guide(fleet, line, *more, on=GRAINS):
    """The minion lb1 stands for the one on the master's host."""
    assert f"\n{line}\n" in GUIDE
    program, *words = shlex.split(line)
    if program == "salt-run":
        return fleet.master.run(program, *words, *more)
    return fleet.call(on, *words[1:]) if program == "salt" else fleet.call(["lb1"], *words, *more)


def use(fleet, options, on=GRAINS):
    fleet.set_options(options, on)
    from_guide(fleet, "salt '*' saltutil.refresh_pillar wait=True", on=on)

    def in_force():
        found = fleet.call(on, "config.get", "consul_mine", merge="recurse").values()
        return all(options.items() <= its_own.items() for its_own in found)

    wait_for(in_force, PATIENCE, every=0.5)


def changed_files(fleet, reader):
    states = outcomes(fleet.call([reader], "state.apply", queue=True)[reader])
    return {name for name, (_, changes) in states.items() if changes}


@pytest.fixture(scope="module")
def moved(fleet):
    """The fleet's way through the guide, and what was seen on it."""
    seen = SimpleNamespace(answers={})
    fleet.call(GRAINS, "mine.update")
    for sender, name, value, acl in SENT_ONCE:
        fleet.call([sender], "mine.send", name, mine_function="test.echo", text=json.dumps(value), **acl)
    wait_for(lambda: fleet.call(["lb1"], "mine.get", "*", "swarm_token")["lb1"], PATIENCE, every=0.5)
    assert len(changed_files(fleet, "lb1")) == len(changed_files(fleet, "web1")) == 5

    # 1. Install.
    for agent in fleet.agents.values():
        fleet.mine.start(agent)
    from_guide(fleet, "salt '*' saltutil.sync_all")
    wait_for(lambda: all(fleet.call(GRAINS, "slsutil.renderer", **HAS_EXTENSION).values()), PATIENCE)
    for agent in fleet.agents.values():
        agent.wait_until_published(PATIENCE)
    seen.answers["installed"] = fleet.both_answers("web1", QUESTIONS)

    # 2. Set the master up.
    pillar = {"consul_mine": {"master": {"config_dir": str(fleet.master.folder)}}}
    from_guide(fleet, "salt-call state.apply consul_mine.master", f"pillar={json.dumps(pillar)}")
    fleet.restart_master()

    # 3. Mirror.
    use(fleet, MIRROR)
    from_guide(fleet, "salt '*' mine.update")

    # 4. Decide each call.
    from_guide(fleet, "salt '*' state.apply test=True", on=["lb1", "web1"])
    seen.undecided = from_guide(fleet, "salt-run consul_mine.check")
    use(fleet, {**MIRROR, **RULES})
    seen.decided = from_guide(fleet, "salt-run consul_mine.check")

    # 5. Switch.
    use(fleet, MOVED)
    seen.answers["switched"] = fleet.both_answers("web1", QUESTIONS)
    seen.changed = changed_files(fleet, "lb1") | changed_files(fleet, "web1")
    return seen


def test_check_fails_until_each_call_has_one_of_the_rules_that_it_prints(moved):
    failure(moved.undecided)
    [problem] = json.loads(moved.undecided.stdout)["problems"]
    printed = yaml.safe_load(problem[problem.index("consul_mine:\n") :])["consul_mine"]
    picked = sorted([*RULES["include_down"], *RULES["live_only"]], key=str)
    assert sorted(printed["include_down"], key=str) == sorted(printed["live_only"], key=str) == picked

    verdict = answer(moved.decided)
    assert verdict["verdict"].startswith("Safe to switch 3")
    assert "public_grains: ['aisle']" in "".join(verdict["notes"])


@pytest.mark.parametrize("moment", ["installed", "switched"])
def test_every_answer_is_salts_own_with_nothing_copied(moved, moment):
    assert [len(both["salt"]) for both in moved.answers[moment]] == [3, 3, 1, 1, 1, 0, 1, 2]
    for question, both in zip(QUESTIONS, moved.answers[moment], strict=True):
        assert both["ours"] == both["salt"], question


def test_the_switch_changes_no_file_and_publishes_no_secret(fleet, moved):
    assert moved.changed == set()
    assert not any(b"hidden" in entry["Value"] for entry in fleet.mine.consul.entries().values())


def test_the_masters_mine_get_acl_holds(fleet, moved):
    got = fleet.call(["lb1", "web1"], "mine.get", "*", "licence", include_down=False)
    assert got == {"lb1": dict.fromkeys(GRAINS, "hidden-3"), "web1": {}}


def test_readers_says_what_retiring_a_host_would_change(fleet, moved):
    found = answer(fleet.master.run("salt-run", "consul_mine.readers", "host=lb1", "fun=[as]*"))
    by_the_states = [call for call in found.pop("calls") if call["readers"] == ["lb1", "web1"]]
    assert [(c["tgt"], c["fun"], c["include_down"], c["decided_by"]) for c in by_the_states] == [
        ("roles:zk", "address", True, "rule"),
        ("*", "ssh.host_keys", True, "certificates"),
    ]
    assert found == {}


def test_check_takes_a_target_and_fails_for_an_agent_with_no_key(fleet, moved):
    stranger = fleet.mine.agent("stranger")
    try:
        done = fleet.master.run("salt-run", "consul_mine.check", "roles:lb", "tgt_type=grain")
    finally:
        stranger.stop()
        assert fleet.mine.query("forget", "stranger").returncode == 0
    assert "Not safe to switch 1 minion" in failure(done)
    [problem] = json.loads(done.stdout)["problems"]
    assert "no Salt key, and would join the answers: stranger" in problem


@pytest.mark.parametrize("host", GRAINS)
def test_a_reboot_changes_only_the_load_balancer(fleet, moved, host):
    reader = "web1" if host == "lb1" else "lb1"
    backends = {"backends"} if "web" in GRAINS[host]["roles"] else set()
    fleet.daemons[host].kill()
    fleet.agents[host].stop()
    try:
        assert changed_files(fleet, reader) == backends
    finally:
        fleet.agents[host].start()
        fleet.start_minions(host)
    fleet.call([reader], "mine.get", "*", "address", include_down=False, min_hosts=3, wait=PATIENCE)
    assert changed_files(fleet, reader) == backends


class Play:
    """Random changes to the fleet. A host whose agent is dead makes none."""

    NAMES = ("a", "b", "defined")

    def __init__(self, fleet, seed):
        self.fleet, self.random, self.dead, self.steps = fleet, random.Random(seed), set(), []

    def step(self):
        host = self.random.choice(list(GRAINS))
        moves = [self.send] * 3 + [self.switch] * 2 + [self.update, self.delete, self.die]
        move = self.revive if host in self.dead else self.random.choice(moves)
        self.steps.append((host, move.__name__, move(host)))

    def send(self, host):
        name, number = self.random.choice(self.NAMES), self.random.randrange(100)
        self.fleet.call([host], "mine.send", name, number, mine_function="both_mines.value")
        return name, number

    def update(self, host):
        number = self.random.randrange(100)
        definition = [{"mine_function": "both_mines.value"}, number]
        self.fleet.call([host], "mine.update", mine_functions={"defined": definition})
        self.fleet.call([host], "mine.update")
        return number

    def delete(self, host):
        name = self.random.choice(self.NAMES)
        self.fleet.call([host], "mine.delete", name)
        return name

    def switch(self, host):
        mode = self.random.choice(["stock", "mirror", "consul"])
        use(self.fleet, {**MOVED, "mode": mode}, on=[host])
        return mode

    def die(self, host):
        """Its session is ended as Consul would end it, less the wait."""
        session = self.fleet.mine.consul.entries("mine/hosts/")[f"mine/hosts/{host}"]["Session"]
        self.fleet.agents[host].kill()
        self.fleet.mine.consul.call("PUT", f"session/destroy/{session}")
        self.dead.add(host)

    def revive(self, host):
        self.fleet.agents[host].start().wait_until_published(PATIENCE)
        self.dead.remove(host)

    def differences(self):
        targets = [("*", "glob"), ("roles:web", "grain"), ("G@aisle:a or web1", "compound")]
        questions = [
            ((tgt, name, kind), {"include_down": self.random.random() < 0.3, "min_hosts": 0})
            for name in (*self.NAMES, "zk_addr")
            for tgt, kind in [self.random.choice(targets)]
        ]
        reader = self.random.choice(list(GRAINS))

        def compare():
            for question, both in zip(questions, self.fleet.both_answers(reader, questions), strict=True):
                left_out = set() if question[1]["include_down"] else self.dead
                if both["ours"] != {
                    host: value for host, value in both["salt"].items() if host not in left_out
                }:
                    yield question, both

        return lambda: list(compare())


def test_through_random_changes_each_answer_is_salts_less_the_dead(fleet, moved):
    play = Play(fleet, seed=24)
    try:
        for _ in range(24):
            play.step()
            differences = play.differences()
            # In stock and mirror mode, Salt's own write is still on its way when the job returns.
            try:
                wait_for(lambda now=differences: not now(), 20)
            except AssertionError:
                assert differences() == [], play.steps
    finally:
        for host in set(play.dead):
            play.revive(host)
        use(fleet, MOVED)
    assert {move for _, move, _ in play.steps} == {"send", "update", "delete", "switch", "die", "revive"}
