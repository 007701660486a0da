"""One server's worth of faults: outages, crashes, clones and meddling."""

import json
import signal
import threading

import pytest

from harness import holds_for, wait_for
from harness.watching import ChangingFleet

TTL = 10
EXPIRY = 2 * TTL + 3


def holder(mine, host_id="web1"):
    return mine.consul.entries().get(f"mine/hosts/{host_id}", {}).get("Session")


def values(mine):
    """Those of the keys that do not depend on the session, or on how it began."""
    entries, others = mine.consul.entries(), ("mine/hosts/", "mine/manifests/", "mine/returned/")
    return {key: entry["Value"] for key, entry in entries.items() if not key.startswith(others)}


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_an_agent_waits_for_consul_and_logs_the_outage_once(mine, relay):
    mine.consul.kill()
    agent = mine.agent("web1", wait=False, env=mine.env(CONSUL_HTTP_ADDR=relay.url))
    wait_for(lambda: len(relay.requests) >= 7, 30)
    assert agent.ask("status").returncode == 3
    mine.consul.start()
    agent.wait_until_published(timeout=TTL)
    assert agent.log.count("cannot reach Consul") == 1


def test_after_a_wipe_all_is_back_within_one_ttl(mine):
    mine.agent("web1", grains={"role": "web"}).ask("send", "release", "1")
    before = values(mine)
    mine.consul.wipe()
    wait_for(lambda: values(mine) == before, TTL)


def test_overwritten_and_deleted_keys_are_repaired_within_a_minute(mine):
    meddled = mine.agent("web1", grains={"role": "web"})
    before = values(mine)
    mine.consul.call("PUT", "kv/mine/data/test.ping/web1", b"false")
    mine.consul.call("DELETE", "kv/mine/index/role/web/web1")
    wait_for(lambda: values(mine) == before, 60, every=0.5)
    wait_for(lambda: "repairing" in meddled.log)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGUSR2])
def test_a_restart_adopts_the_session_and_keeps_a_value_that_now_fails(mine, tmp_path, ending):
    (tmp_path / "value").write_text("kept")
    agent = mine.agent(
        "web1", grains={"role": "web"}, mine_functions={"file.read": [str(tmp_path / "value")]}
    )
    session = holder(mine)
    agent.stop(ending)
    (tmp_path / "value").unlink()
    agent.configure(grains={"role": "db"}, mine_functions={"file.read": [str(tmp_path / "value")]})
    agent.start()
    holds_for(EXPIRY, lambda: mine.get("*", "file.read") == {"web1": "kept"}, every=0.3)
    assert (holder(mine), len(mine.consul.sessions())) == (session, 2)
    assert list(mine.consul.entries("mine/index/role/")) == ["mine/index/role/db/web1"]


def test_a_session_from_another_boot_is_not_adopted(mine):
    agent = mine.agent("web1")
    session, copies = holder(mine), mine.consul.entries("mine/copies/web1/data/test.ping")
    agent.kill()
    edit_json(agent.state_dir / "session.json", lambda file: file["content"].update(boot_id="earlier"))
    agent.start().wait_until_published(timeout=EXPIRY)
    assert holder(mine) != session
    assert "held by another" in agent.log
    assert mine.consul.entries("mine/copies/web1/data/test.ping") == copies
    assert len(mine.consul.sessions()) == 2


@pytest.mark.parametrize(
    ("spoil", "label"),
    [
        (lambda path: edit_json(path, lambda file: file["owner"].update(id="other")), "foreign"),
        (lambda path: edit_json(path, lambda file: file["owner"].update(machine_id="other")), "foreign"),
        (lambda path: path.write_text(path.read_text()[:-9]), "damaged"),
    ],
)
def test_foreign_or_damaged_state_is_set_aside(mine, spoil, label):
    agent = mine.agent("web1")
    agent.ask("send", "release", "1")
    agent.stop()
    spoil(agent.state_dir / "state.json")
    spoiled = (agent.state_dir / "state.json").read_bytes()
    agent.start().wait_until_published()
    (aside,) = agent.state_dir.glob(f"state.json.{label}-*")
    assert (aside.read_bytes(), mine.get("*", "release")) == (spoiled, {})
    assert aside.name in agent.ask("status").stdout and aside.name in agent.log


def test_state_in_a_newer_format_is_left_alone(mine):
    agent = mine.agent("web1")
    agent.stop()
    (agent.state_dir / "state.json").write_text('{"format": 99}')
    assert agent.start().process.wait(timeout=20) == 2
    assert "format 99, newer than" in agent.log
    assert (agent.state_dir / "state.json").read_text() == '{"format": 99}'


def test_the_first_host_keeps_an_id_and_the_second_takes_over_with_no_mix(mine):
    first = mine.agent("web1", grains={"generation": 1})
    first.ask("send", "only_old", "1")
    old = values(mine)
    second = mine.agent(
        "web1", wait=False, grains={"generation": 2}, mine_functions={"network.get_hostname": []}
    )
    wait_for(lambda: "held by another" in second.ask("status").stdout)
    assert (second.ask("status").returncode, first.ask("status").returncode) == (1, 0)
    assert "held by another" in second.log
    second.stop()
    assert values(mine) == old
    second.start()
    first.kill()
    new = wait_for(lambda: "mine/index/generation/2/web1" in (now := values(mine)) and now, EXPIRY)
    assert [key for key in new if "/data/" in key or "generation" in key] == [
        "mine/copies/web1/data/network.get_hostname",
        "mine/data/network.get_hostname/web1",
        "mine/hints/generation/2/web1",
        "mine/index/generation/2/web1",
    ]


def flip_host(turn):
    grains = {"role": "web", "side": turn % 2, "tags": [f"{turn}-{n}" for n in range(50)]}
    return {"id": "flip", "grains": grains, "mine": {"test.ping": True}}


def test_hosts_that_come_go_and_change_never_match_wrongly(mine):
    """`flip` is always web, with too many other changes for one transaction. `steady` never is."""
    mine.agent("steady", grains={"role": "db"})
    visitor = mine.agent("visitor", grains={"role": "web"})
    flip = ChangingFleet(mine, [flip_host(0)])
    done, rounds = threading.Event(), []

    def churn():
        while not done.is_set():
            flip.change(flip_host(len(rounds) + 1))
            rounds.append(visitor.stop())
            visitor.start().wait_until_published()

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        while len(rounds) < 40 and thread.is_alive():
            assert list(mine.get("-C", "not G@role:web", "test.ping")) == ["steady"]
            assert mine.hosts("-C", "not G@role:web and not G@cpu_flags:x") == ["steady"]
            assert mine.hosts("-C", "G@side:0 and G@side:1") == []
            assert "flip" in mine.get("-G", "role:web", "test.ping")
    finally:
        done.set()
        thread.join()
    assert rounds.count(0) == len(rounds) >= 40


def test_an_agent_that_loses_its_id_leaves_nothing_under_it(mine):
    first = mine.agent("web1", grains={"role": "web"})
    second = mine.agent("web1", wait=False, grains={"role": "db"})
    first.signal(signal.SIGSTOP)
    mine.consul.call("DELETE", "kv/mine/hosts/web1")
    mine.consul.call("DELETE", "kv/mine/grains/web1")
    second.wait_until_published()
    first.signal(signal.SIGCONT)
    wait_for(lambda: "held by another" in first.ask("status").stdout)
    assert list(mine.consul.entries("mine/index/role/")) == ["mine/index/role/db/web1"]
