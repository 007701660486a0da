"""What the external pillar tells a minion: the master's `mine_get` ACL, and the names in its mine."""

import json
import shutil

import pytest

from harness import BIN, Agent, free_port, wait_for
from harness.agents import status

from .rig import PATIENCE, STATES, Role, answer, failure, words

SECRET = "made-up-and-hidden"
PREFIX = "from-master"
# What a running minion does for a `mine.send` in stock mode.
EARLIER_SEND = """
import salt.modules.mine

def send():
    load = {"cmd": "_mine", "id": __opts__["id"], "data": {"open_once": 1}}
    return salt.modules.mine._mine_get(load, __opts__)
"""


def echo(text, **more):
    return {"mine_function": "test.echo", "text": text, **more}


def installed(root):
    """What a sync would leave. Salt looks for it only under its `root_dir`."""
    for kind in ("modules", "pillar", "utils"):
        shutil.copytree(STATES / f"_{kind}", root / "extmods" / kind)
    return str(root / "extmods")


class Site:
    """A master with an ACL, and minions that run only as `salt-call`."""

    def __init__(self, version, folder, store):
        self.version, self.folder, self.store, self.agents = version, folder, store, []
        self.port = free_port()
        (folder / "pillar").mkdir()
        (folder / "pillar/top.sls").write_text("base: {'*': [{{ grains.id }}]}")
        master = Role(
            version,
            folder / "master",
            "master",
            store.env(),
            interface="127.0.0.1",
            publish_port=free_port(),
            ret_port=self.port,
            auto_accept=True,
            extension_modules=installed(folder / "master"),
            ext_pillar=[{"consul_mine": {}}],
            pillar_roots={"base": [str(folder / "pillar")]},
            mine_get={".*": ["open", "network.*"], "db.*": ["closed"]},
        )
        self.daemon = store.start(master.daemon())

    def minion(self, name, pillar=(), agent=True, **config):
        (self.folder / f"pillar/{name}.sls").write_text(json.dumps(dict(pillar)))
        state_dir = self.folder / f"agent-{name}/state"
        made = Role(
            self.version,
            self.folder / name,
            "minion",
            self.store.env(),
            id=name,
            master="127.0.0.1",
            master_port=self.port,
            acceptance_wait_time=1,
            extension_modules=installed(self.folder / name),
            consul_mine={"mode": "consul", "prefix": PREFIX, "state_dir": str(state_dir)},
            **config,
        )
        made.call = lambda f, *a, **k: answer(made.run("salt-call", f, *words(a, k)))["local"]
        if agent:
            env = self.store.env(PATH=f"{BIN}:/usr/bin:/bin:{made.bin}")
            made.agent = Agent(state_dir.parent, name, env, prefix=PREFIX, salt_config_dir=str(made.folder))
            self.agents.append(self.store.start(made.agent))
            made.agent.wait_until_published(PATIENCE)
        return made

    def get(self, *question):
        return self.store.get("--prefix", PREFIX, *question)

    def has_secret(self):
        return any(SECRET.encode() in entry["Value"] for entry in self.store.consul.entries(PREFIX).values())


@pytest.fixture(scope="module")
def site(version, store, tmp_path_factory):
    made = Site(version, tmp_path_factory.mktemp("f"), store)
    wait_for(lambda: "Worker" in made.daemon.log, PATIENCE, "the master")
    yield made
    for daemon in (*made.agents, made.daemon):
        daemon.kill()


@pytest.fixture(scope="module")
def web1(site):
    """Its config defines a function that pillar restricts."""
    pillar = {"open": echo("a"), "closed": echo(SECRET), "open_to_db": echo(SECRET, allow_tgt="db*")}
    made = site.minion("web1", {"mine_functions": pillar}, mine_functions={"open_to_db": echo(SECRET)})
    assert status(made.agent)["waiting_for_report"] == ["open_to_db"]
    assert not site.has_secret()
    assert made.call("mine.update") is True
    return made


@pytest.mark.only_salt("3008")
def test_each_minion_gets_what_the_acl_gives_it(site, web1):
    assert site.get("web1", "open") == {"web1": "a"}
    assert not site.has_secret()
    assert web1.call("mine.get", "web1", "open,closed") == {"open": {"web1": "a"}}
    assert site.minion("db1", agent=False).call("mine.get", "web1", "closed") == {"web1": SECRET}


@pytest.mark.only_salt("3008")
def test_an_update_that_lacks_the_masters_pillar_changes_nothing(site, web1):
    assert answer(web1.run("salt-call", "--local", "mine.update")) == {"local": True}
    assert "lacks the master's pillar" in failure(web1.run("salt-call", "--local", "consul_mine.update"))
    assert site.get("web1", "open") == {"web1": "a"}
    assert not site.has_secret()


def test_the_first_update_settles_a_host_and_ends_its_default_functions(site):
    web2 = site.minion("web2")
    (web2.folder / "extmods/modules/earlier.py").write_text(EARLIER_SEND)
    assert web2.call("earlier.send") is True
    assert "web2" in site.get("*", "network.ip_addrs")

    assert web2.call("mine.update") is True
    assert status(web2.agent)["settled"]
    assert status(web2.agent)["functions"] == {"open_once": "restricted"}
    assert web2.call("mine.get", "web2", "open_once,network.ip_addrs") == {"open_once": {"web2": 1}}
