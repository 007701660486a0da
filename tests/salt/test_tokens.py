"""`consul_mine.grant` and `revoke`, and the way of a token from the master to its minion."""

import hashlib
import json
from contextlib import contextmanager

import pytest

from harness import wait_for

from .rig import PATIENCE, Family, answer, failure

PREFIX = "granted"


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
    settings = {"acl_token": cluster.mine.consul.token, "prefix": PREFIX, **options}
    with cluster.master.configured(consul_mine=settings):
        yield


@pytest.fixture
def fleet(cluster):
    """The minions have no token but the one that they are granted."""
    cluster.use("stock", {"prefix": PREFIX}, consul={"url": cluster.mine.consul.url})
    yield cluster
    with granting(cluster):
        answer(cluster.salt_run("consul_mine.revoke", "web1,web2"))
    cluster.use()


@pytest.fixture
def granted(fleet):
    """Each minion has a token, and `salt-run` has the acl_token."""
    with granting(fleet):
        answer(fleet.salt_run("consul_mine.grant"))
        yield fleet


@pytest.mark.only_salt("3006")
def test_a_trial_changes_nothing_and_neither_does_a_second_run(fleet):
    with granting(fleet):
        before = acl_state(fleet)
        tested = answer(fleet.salt_run("consul_mine.grant", test=True))
        assert acl_state(fleet) == before
        done = answer(fleet.salt_run("consul_mine.grant"))
        assert done == {**tested, "test": False} and list(done["changed"]) == ["web1", "web2"]
        before = acl_state(fleet)
        assert answer(fleet.salt_run("consul_mine.grant"))["unchanged"] == 2
        assert acl_state(fleet) == before


@pytest.mark.only_salt("3008")
def test_a_token_covers_the_minions_functions_and_grains(fleet, tmp_path):
    # An edit that the minion has not seen yet.
    pillar = fleet.folder / "pillar/web1.sls"
    pillar.write_text(json.dumps({**json.loads(pillar.read_text()), "mine_functions": {"test.true": []}}))
    with granting(fleet):
        answer(fleet.salt_run("consul_mine.grant"))
    env = fleet.mine.env(CONSUL_HTTP_TOKEN=token_of(fleet, "web1"), CONSUL_MINE_PREFIX=PREFIX)
    agent = fleet.mine.agent("web1", env=env, grains={"role": ["web"]})
    try:
        for name in ("addresses", "test.true"):
            agent.ask("send", name, "1", check=True)
        assert fleet.call("consul_mine.get", "role:web", "test.true", "grain", on="web2") == {"web1": 1}
        assert f"{PREFIX}/index/role/web/web1" in fleet.mine.consul.entries(PREFIX)
        assert agent.ask("send", "later", "1").returncode == 4
    finally:
        agent.stop()


def test_a_token_goes_to_its_minion_and_nowhere_else(fleet, tmp_path):
    master = fleet.master
    listen = [master.bin / "salt-run", "-c", master.folder, "state.event"]
    events = fleet.mine.start(Family(listen, tmp_path / "events", {**fleet.env, "PYTHONUNBUFFERED": "1"}))
    wait_for(lambda: fleet.call("test.ping") and "test.ping" in events.out, PATIENCE, every=1)
    with granting(fleet):
        answer(fleet.salt_run("consul_mine.grant"))
        tokens = [token_of(fleet, "web1"), token_of(fleet, "web2")]
        assert fleet.call("consul_mine.needs")["tokens"] == [hashlib.sha256(tokens[0].encode()).hexdigest()]
        answer(fleet.salt_run("consul_mine.grant", "web1", rotate=True))
        tokens.append(token_of(fleet, "web1"))
        answer(fleet.salt_run("consul_mine.grant", "web1", retire=True))
    events.kill()

    # Salt keeps each minion's pillar in the master's cache of minion data.
    allowed = {"consul_mine_tokens", "minions", "pillar"}
    files = [file for file in fleet.folder.rglob("*") if file.is_file() and not allowed & set(file.parts)]
    assert any("jobs" in file.parts for file in files) and "consul_mine.grant" in events.out
    for file in [*files, events.out_file]:
        content = file.read_bytes() if file.exists() else b""
        assert not any(token.encode() in content for token in tokens), file


@pytest.mark.only_salt("3006")
def test_an_old_token_works_until_it_is_retired(granted):
    first = token_of(granted, "web1")
    assert answer(granted.salt_run("consul_mine.grant", "web1", rotate=True))["to_retire"] == ["web1"]
    second = token_of(granted, "web1")
    assert second != first and works(granted, first) and works(granted, second)

    in_use = granted.agents["web1"].state_dir / "token"
    in_use.write_text(first)
    try:
        refusal = failure(granted.salt_run("consul_mine.grant", "web1", retire=True))
    finally:
        in_use.unlink()
    assert "web1: it still uses an old token" in refusal and "Traceback" not in refusal

    retired = answer(granted.salt_run("consul_mine.grant", "web1", retire=True))
    assert (retired["changed"], retired["to_retire"]) == ({"web1": ["old tokens deleted"]}, [])
    assert works(granted, second) and not works(granted, first)


@pytest.mark.only_salt("3008")
def test_pillar_gives_no_token_that_another_master_has_deleted(granted):
    def as_the_other_master(*words):
        env = granted.mine.env(CONSUL_MINE_PREFIX=PREFIX)
        done = granted.mine.query(*words, env=env, input='{"hosts": {"web1": {}}}', check=True)
        return json.loads(done.stdout)["web1"]

    def in_pillar():
        done = granted.salt_run("pillar.show_pillar", "web1")
        return answer(done).get("consul_mine", {}).get("token")

    current = as_the_other_master("grant", "--rotate")["token"]
    as_the_other_master("grant", "--retire")
    assert in_pillar() and token_of(granted, "web1") == current
    as_the_other_master("revoke", "web1")
    assert in_pillar() is None


@pytest.mark.only_salt("3006")
def test_revoke_ends_one_minions_token(granted):
    token, other = token_of(granted, "web1"), token_of(granted, "web2")
    assert answer(granted.salt_run("consul_mine.revoke", "web1"))["revoked"] == ["web1"]
    assert token_of(granted, "web1") is None and not works(granted, token) and works(granted, other)


@pytest.mark.only_salt("3008")
def test_what_cannot_be_granted_fails_with_one_message(cluster):
    message = failure(cluster.salt_run("consul_mine.grant"))
    assert "consul_mine:acl_token" in message and "Traceback" not in message
    with granting(cluster):
        assert "no minion matches" in failure(cluster.salt_run("consul_mine.grant", "db*"))
