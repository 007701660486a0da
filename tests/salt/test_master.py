"""A master that `consul_mine.master` has set up, and that has only an `acl_token`."""

import hashlib
import json
import shutil
import signal

import pytest

from harness import Agent, Mine, clean_env, free_port, host, wait_for

from .rig import PATIENCE, STATES, Masterless, Role, answer, failure, outcomes
from .sandbox import Sandbox, needs_root, wrap

ACL_RULES = 'acl = "write"\nkey_prefix "mine/" { policy = "list" }'
RECORD = "{%- do salt['file.append'](opts.root_dir ~ '/events', [tag, data] | json) %}"
PILLAR = """
consul_mine: {mode: consul}
databases: {{ salt['saltutil.runner']('mine.get', arg=['db*', 'f'], kwarg={'include_down': True}) | json }}
"""
SEND = """
release:
  module.run:
    - mine.send: [name: release, mine_function: test.echo, text: 1.4.2]
"""


def set_up(version, folder, master, prefix=None):
    """Applies the state from a minion that has never synced the extension."""
    minion = Masterless(version, folder, master.env, [STATES])
    if prefix:
        wrap(minion, prefix)
    pillar = {"consul_mine": {"master": {"config_dir": str(master.folder)}}}
    return lambda: outcomes(minion.call("state.apply", "consul_mine.master", pillar=pillar))


class Site:
    """The master, and the minion web1 with its agent. None is given a token but the master's acl_token.

    Other hosts are simulated, and their keys are files.
    """

    def __init__(self, version, folder, mine):
        self.mine = mine
        env = clean_env(CONSUL_HTTP_ADDR=mine.consul.url)
        files = {"record.sls": RECORD, "top.sls": "base: {'*': [web]}", "web.sls": PILLAR, "send.sls": SEND}
        (folder / "files").mkdir()
        for name, text in files.items():
            (folder / "files" / name).write_text(text)
        port = free_port()
        self.master = Role(
            version,
            folder / "m",
            "master",
            env,
            interface="127.0.0.1",
            publish_port=free_port(),
            ret_port=port,
            auto_accept=True,
            gather_job_timeout=5,
            file_roots={"base": [str(STATES), str(folder / "files")]},
            pillar_roots={"base": [str(folder / "files")]},
            nodegroups={"vaults": "G@role:vault"},
            reactor=[{"consul_mine/host/*": [str(folder / "files/record.sls")]}],
            engines=[{"consul_mine_keeper": {"forget_after": "1s", "keep": "N@vaults or not old*"}}],
            consul_mine={"acl_token": mine.consul.new_token(ACL_RULES)},
        )
        (self.master.folder / "events").touch()
        self.pki = self.master.folder / "etc/salt/pki/master"
        self.agent = Agent(folder / "agent", "web1", env)
        self.minion = Role(
            version,
            folder / "w",
            "minion",
            env,
            id="web1",
            master="127.0.0.1",
            master_port=port,
            acceptance_wait_time=1,
            extension_modules=str(folder / "w/extmods"),
            consul_mine={"state_dir": str(self.agent.state_dir)},
        )
        set_up(version, folder / "s", self.master)()
        shutil.copytree(folder / "s/var/cache/salt/minion/extmods", folder / "w/extmods")

    def start(self):
        down = [{**host(name), "state": "stopped"} for name in ("db1", "old1")]
        self.mine.fleet([*map(host, ("app1", "app2", "stranger")), *down], "--remember", "--ttl=120s")
        self.daemon = self.mine.start(self.master.daemon())
        wait_for((self.pki / "master.pub").exists, PATIENCE)
        self.accept("spare", "app1", "app2", "db1")
        self.mine.start(self.agent)
        self.mine.start(self.minion.daemon())
        self.wait_until(web1="up")
        return self

    def accept(self, *names):
        (self.pki / "minions").mkdir(exist_ok=True)
        for name in names:
            shutil.copy(self.pki / "master.pub", self.pki / "minions" / name)

    def states(self):
        found = json.loads(self.mine.query("presence", "--min-hosts=0").stdout)
        return {name: facts["state"] for name, facts in found.items()}

    def wait_until(self, **expected):
        def reached():
            states = self.states()
            return {name: states.get(name) for name in expected} == expected

        wait_for(reached, PATIENCE, expected, every=0.5)

    def token(self, name):
        file = self.pki / "consul_mine_tokens" / hashlib.sha256(name.encode()).hexdigest()
        return file.read_text() if file.exists() else None

    def works(self, token):
        return self.mine.query("hosts", env=self.mine.env(CONSUL_HTTP_TOKEN=token)).returncode == 0

    def salt(self, *words):
        return answer(self.master.run("salt", f"--timeout={PATIENCE}", "web1", *words))["web1"]

    def events(self):
        return [json.loads(line) for line in (self.master.folder / "events").read_text().split("\n")[:-1]]

    def next_event(self, tag, seen):
        return wait_for(lambda: [data for name, data in self.events()[seen:] if name == tag], PATIENCE, tag)[
            0
        ]


@pytest.fixture(scope="session")
def site(version, tmp_path_factory):
    folder = tmp_path_factory.mktemp("k")
    with Mine(folder, acl=True) as mine:
        yield Site(version, folder, mine).start()


def test_an_accepted_key_gets_a_token_that_reaches_its_agent(site):
    assert (site.agent.state_dir / "token").read_text() == site.token("web1")
    assert site.works(wait_for(lambda: site.token("app1"), PATIENCE))
    assert site.token("stranger") is None


def test_a_pillar_that_calls_the_mine_renders(site):
    # Salt 3008 masks the values.
    assert list(site.salt("pillar.items")["databases"]) == ["db1"]


def test_the_first_send_of_a_new_name_succeeds(site):
    site.salt("state.apply", "send")
    assert site.mine.get("web1", "release") == {"web1": "1.4.2"}


def drain_and_undrain(site):
    """Gives the event of each."""
    seen = len(site.events())
    site.agent.ask("drain", "--reason=new kernel", check=True)
    try:
        drained = site.next_event("consul_mine/host/web1/drained", seen)
        seen = len(site.events())
    finally:
        site.agent.ask("undrain", check=True)
    return drained, site.next_event("consul_mine/host/web1/up", seen)


def test_each_change_of_state_is_an_event(site):
    # On a busy machine a keeper looks every 30 s, so only after this has it surely seen the host up.
    drain_and_undrain(site)
    drained, up = drain_and_undrain(site)
    assert (drained["id"], drained["previous"], drained["reason"]) == ("web1", "up", "new kernel")
    assert (up["id"], up["previous"]) == ("web1", "drained")


def test_the_keeper_forgets_all_but_the_hosts_to_keep(site):
    site.wait_until(old1=None, db1="stopped")


def test_require_names_a_dead_minion_and_one_with_no_agent(site):
    message = failure(site.master.run("salt-run", "consul_mine.require", "app1,db1,spare", "f", "list"))
    assert "db1: stopped" in message and "spare: not in the mine" in message and "app1" not in message


def test_a_deleted_key_is_evicted_and_revoked_and_comes_back_with_a_new_token(site):
    first, key = site.token("web1"), (site.pki / "minions/web1").read_bytes()
    # As salt-cloud deletes it, with no event.
    (site.pki / "minions/web1").unlink()
    site.wait_until(web1="evicted", stranger="up")
    assert "web1" not in site.mine.hosts("--include-down")
    wait_for(lambda: not site.works(first), PATIENCE, "the token to be revoked", every=0.5)

    (site.pki / "minions/web1").write_bytes(key)
    site.wait_until(web1="up")
    assert site.token("web1") not in (None, first)


@pytest.mark.only_salt("3008")
def test_a_rotation_by_another_master_reaches_the_agent(site):
    done = site.mine.query("grant", "--rotate", input='{"hosts": {"web1": {}}}', check=True)
    current = json.loads(done.stdout)["web1"]["token"]
    wait_for(lambda: (site.agent.state_dir / "token").read_text() == current, PATIENCE, "the new token")


def test_a_new_mine_get_rule_takes_a_value_out_of_consul(site):
    site.salt("state.apply", "send")
    assert "mine/data/release/web1" in site.mine.consul.entries()
    with site.master.configured(mine_get={".*": ["f"], "db.*": ["release"]}):
        site.daemon.kill()
        site.daemon = site.mine.start(site.master.daemon())
        wait_for(lambda: "mine/restricted/release/web1" in site.mine.consul.entries(), 2 * PATIENCE, every=1)
    assert not any(b"1.4.2" in entry["Value"] for entry in site.mine.consul.entries().values())


def test_a_master_that_was_away_catches_up(site):
    """The last test of the site, whose minion takes long to connect again."""
    assert site.master.run("salt-key", "-y", "-d", "app2").returncode == 0
    site.wait_until(app2="evicted")
    site.daemon.stop(signal.SIGTERM)
    (site.pki / "minions/db1").unlink()
    site.mine.consul.call("DELETE", "kv/mine/evicted/app2")
    site.daemon.kill()
    site.daemon = site.mine.start(site.master.daemon())
    site.wait_until(app1="up", app2="evicted", stranger="up", db1="evicted")
    wait_for(lambda: not {"app2", "db1"} & set(site.mine.hosts("--include-down")), PATIENCE)

    assert answer(site.master.run("salt-run", "consul_mine.readmit", "db1")) == ["db1"]
    site.accept("app2")
    site.wait_until(app2="up", db1=None)


@needs_root
@pytest.mark.only_salt("3006")
def test_root_sets_up_a_master_that_runs_as_the_user_salt(version, tmp_path):
    with Sandbox(tmp_path, version) as sandbox:
        config = {"user": "salt", "file_roots": {"base": [str(STATES)]}, "consul_mine": {"acl_token": "hush"}}
        master = Role(version, tmp_path / "m", "master", clean_env(), **config)
        tmp_path.chmod(0o755)
        sandbox.run("chown", "-R", "salt:salt", master.folder)
        apply = set_up(version, tmp_path / "s", master, sandbox.enter)
        first = apply()
        assert first["consul-mine-master"][1].keys() == {"synced", "written"} and "hush" not in str(first)
        assert apply() == {"consul-mine-master": (True, {})}
        found = answer(wrap(master, sandbox.as_salt).run("salt-run", "config.get", "consul_mine"))
        assert found == {"acl_token": "hush", "mode": "consul"}


@pytest.mark.only_salt("3008")
def test_a_master_without_the_program_is_left_as_it_is(version, tmp_path):
    master = Role(version, tmp_path / "m", "master", clean_env(PATH="/usr/bin:/bin"))
    minion = Masterless(version, tmp_path / "s", master.env, [STATES])
    pillar = {"consul_mine": {"master": {"config_dir": str(master.folder)}}}
    done = minion.salt_call("state.apply", "consul_mine.master", pillar=pillar)
    assert "install the consul-mine package" in failure(done)
    assert list((master.folder / "master.d").iterdir()) == []
