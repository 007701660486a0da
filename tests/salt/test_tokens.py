"""`consul_mine.grant` and `revoke`, and the way of a token from the master to its minion."""

import hashlib
import json
from contextlib import contextmanager

import pytest

from harness import run, wait_for

from .rig import PATIENCE, Family, answer, failure

PREFIX = "granted"
KEEP_CURRENT = """
import sys, salt.config
sys.path.append(sys.argv[1] + "/var/cache/salt/master/extmods/utils")
from consul_mine_salt import node
from consul_mine_salt.tokens import grants
grants.keep_current(node.Node(salt.config.master_config(sys.argv[1] + "/master"), {}, {}, is_runner=True))
"""


def token_of(cluster, minion):
    """Read from the master's disk, since a job that returned it would put it into the job cache."""
    (folder,) = cluster.master.folder.rglob("consul_mine_tokens")
    assert folder.stat().st_mode & 0o077 == 0
    file = folder / hashlib.sha256(minion.encode()).hexdigest()
    return file.read_text() if file.exists() else None


def works(cluster, token):
    env = cluster.mine.env(CONSUL_HTTP_TOKEN=token, CONSUL_MINE_PREFIX=PREFIX)
    return cluster.mine.query("hosts", "--min-hosts", "0", env=env).returncode == 0


def acl_state(cluster):
    return [cluster.mine.consul.call("GET", f"acl/{kind}") for kind in ("policies", "tokens")]


@contextmanager
def granting(cluster, **options):
    settings = {"acl_token": cluster.mine.consul.token, "prefix": PREFIX, "nodes": {"web2": "box"}, **options}
    with cluster.master.configured(consul_mine=settings):
        yield


@pytest.fixture
def fleet(cluster):
    """The minions have no token but the one that they are granted."""
    for node in ("web1", "box"):
        cluster.mine.consul.call("PUT", "catalog/register", {"Node": node, "Address": "127.0.0.1"})
    cluster.use("stock", {"prefix": PREFIX}, consul={"url": cluster.mine.consul.url})
    yield cluster
    with granting(cluster):
        answer(cluster.salt_run("consul_mine.revoke", "web1,web2"))
    cluster.use()


@pytest.mark.timeout(900)
def test_a_token_goes_to_its_minion_and_nowhere_else(fleet, tmp_path):
    master = fleet.master
    listen = [master.bin / "salt-run", "-c", master.folder, "state.event"]
    events = fleet.mine.start(Family(listen, tmp_path / "events", {**fleet.env, "PYTHONUNBUFFERED": "1"}))
    wait_for(lambda: fleet.call("test.ping") and "test.ping" in events.out, PATIENCE, every=1)
    # An edit that the minion has not seen yet.
    pillar = fleet.folder / "pillar/web1.sls"
    pillar.write_text(json.dumps({**json.loads(pillar.read_text()), "mine_functions": {"test.true": []}}))

    with granting(fleet):
        before = acl_state(fleet)
        tested = answer(fleet.salt_run("consul_mine.grant", test=True))
        assert acl_state(fleet) == before
        granted = answer(fleet.salt_run("consul_mine.grant"))
        assert granted == {**tested, "test": False} and list(granted["changed"]) == ["web1", "web2"]
        first, other = token_of(fleet, "web1"), token_of(fleet, "web2")
        assert fleet.call("consul_mine.needs")["tokens"] == [hashlib.sha256(first.encode()).hexdigest()]

        (tmp_path / "token").write_text(first)
        env = fleet.mine.env(CONSUL_HTTP_TOKEN_FILE=tmp_path / "token", CONSUL_MINE_PREFIX=PREFIX)
        agent = fleet.mine.agent("web1", env=env, session_node="web1", grains={"role": ["web"]})
        for name in ("addresses", "test.true"):
            agent.ask("send", name, "1", check=True)
        assert fleet.call("consul_mine.get", "role:web", "test.true", "grain", on="web2") == {"web1": 1}
        assert f"{PREFIX}/index/role/web/web1" in fleet.mine.consul.entries(PREFIX)
        before = acl_state(fleet)
        assert answer(fleet.salt_run("consul_mine.grant"))["unchanged"] == 2
        assert acl_state(fleet) == before

        assert agent.ask("send", "later", "1").returncode == 4
        wait_for(lambda: b"later" in fleet.mine.consul.entries(PREFIX)[f"{PREFIX}/hosts/web1"]["Value"])
        run(master.bin / "python", "-c", KEEP_CURRENT, master.folder, env=fleet.env, check=True)
        assert agent.ask("send", "later", "2").returncode == 0

        assert answer(fleet.salt_run("consul_mine.grant", "web1", rotate=True))["to_retire"] == ["web1"]
        second = token_of(fleet, "web1")
        assert second != first and works(fleet, first) and works(fleet, second)
        retired = answer(fleet.salt_run("consul_mine.grant", "web1", retire=True))
        assert (retired["changed"], retired["to_retire"]) == ({"web1": ["old tokens deleted"]}, [])
        assert works(fleet, second) and not works(fleet, first)

        assert answer(fleet.salt_run("consul_mine.revoke", "web1"))["revoked"] == ["web1"]
        assert token_of(fleet, "web1") is None and not works(fleet, second) and works(fleet, other)
    agent.kill()
    events.kill()

    # Salt keeps each minion's pillar in the master's cache of minion data.
    allowed = {"consul_mine_tokens", "minions", "pillar"}
    files = [file for file in fleet.folder.rglob("*") if file.is_file() and not allowed & set(file.parts)]
    assert any("jobs" in file.parts for file in files) and "consul_mine.grant" in events.out
    for file in [*files, events.out_file]:
        content = file.read_bytes() if file.exists() else b""
        assert not any(token.encode() in content for token in (first, second, other)), file


@pytest.mark.only_salt("3008")
def test_what_cannot_be_granted_fails_the_run(fleet):
    assert "consul_mine:acl_token" in failure(fleet.salt_run("consul_mine.grant"))
    with granting(fleet, nodes={}):
        assert "no minion matches" in failure(fleet.salt_run("consul_mine.grant", "db*"))
        assert "web2: Consul's catalog has no node" in failure(fleet.salt_run("consul_mine.grant"))
    assert works(fleet, token_of(fleet, "web1")) and token_of(fleet, "web2") is None
