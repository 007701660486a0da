"""What each format stored opens whole. The fixtures never change."""

import json
import signal

from harness import ROOT, wait_for
from harness.agents import status

FIXTURE = ROOT / "tests/fixtures/format-1"
# The keys that outlive a session, and the state of a drained host that remembers, as version 0.2 wrote them.
LASTING = ROOT / "tests/fixtures/format-1-lasting"
# The state of a drained minion that has answered and reported.
FORMAT_2 = ROOT / "tests/fixtures/state-2"
GRAINS = {"roles": ["Web", "cache"], "cloud": {"zone": "ams-1"}, "motd": "x" * 200}
VALUES = {"release": {"build": 2**70, "tag": "é"}, "my key": None, "from_pillar": [1.5], "flaky": "last good"}


def restore_keys(mine, session):
    keys = json.loads((FIXTURE / "keys.json").read_text())
    for key, entry in keys.items():
        assert mine.consul.call(
            "PUT", f"kv/{key}?acquire={session}&flags={entry['flags']}", entry["value"].encode()
        )
    return keys


def new_session(mine):
    return mine.consul.call("PUT", "session/create", {"TTL": "60s", "Behavior": "delete", "LockDelay": "0s"})[
        "ID"
    ]


def stand_ins(agent):
    """A fixture has stand-ins for what belongs to one machine and boot."""
    here = json.loads((agent.state_dir / "session.json").read_text())
    return {
        "MACHINE": here["owner"]["machine_id"],
        "BOOT": here["content"]["boot_id"],
        "SALT_DIR": str(agent.salt_dir),
    }


def read_fixture(file, local):
    text = file.read_text()
    for stand_in, value in local.items():
        text = text.replace(stand_in, value)
    return text


def restore_state(fixture, agent, local):
    for file in (fixture / "state").iterdir():
        (agent.state_dir / file.name).write_text(read_fixture(file, local))


def assert_whole(mine):
    for target in ["wéb/1", "G@roles:web", "G@cloud:zone:ams-*", "G@motd:x*", "not G@roles:db"]:
        assert mine.get("-C", target, ",".join(VALUES)) == {
            name: {"wéb/1": value} for name, value in VALUES.items()
        }
    assert mine.grains("*", *GRAINS) == {"wéb/1": GRAINS}
    assert json.loads(mine.query("get", "*", "key", "--out", "report").stdout)["restricted"] == {
        "key": ["wéb/1"]
    }
    assert "flaky since 2026-" in mine.query("hosts", "--out", "table").stdout


def test_readers_understand_the_keys(mine):
    restore_keys(mine, new_session(mine))
    assert_whole(mine)


def test_an_agent_opens_the_state_and_adopts_the_keys(mine):
    agent = mine.agent("wéb/1", ttl="60s", mine_functions={})
    agent.stop()
    session = new_session(mine)
    keys = restore_keys(mine, session)
    restore_state(FIXTURE, agent, {**stand_ins(agent), "SESSION": session})

    agent.start()
    wait_for(lambda: agent.ask("send", "new", "1").returncode == 0)
    assert status(agent)["no_longer_published"]["grains"] == ["cloud", "motd"]
    assert "public_grains: [cloud, motd]" in agent.ask("status").stdout
    agent.configure(ttl="60s", mine_functions={}, public_grains=["cloud", "motd"])
    agent.signal(signal.SIGHUP)
    wait_for(lambda: status(agent)["no_longer_published"]["grains"] == [])
    assert_whole(mine)
    entries = mine.consul.entries()
    # The old session has a minute to live, so these keys were taken over from it.
    assert len({entries[key]["Session"] for key in keys if key in entries}) == 1
    for key in (key for key in keys if "/data/" in key and "network" not in key):
        assert entries[key]["Value"].decode() == keys[key]["value"]
    assert list(mine.get("*", "network.get_hostname")) == ["wéb/1"]


def test_the_state_of_format_2_opens_whole(mine):
    agent = mine.agent("web1")
    agent.stop()
    restore_state(FORMAT_2, agent, stand_ins(agent))
    (agent.salt_dir / "minion").touch()
    agent.configure(salt_call="/nonexistent/salt-call")
    agent.start()
    wait_for(lambda: status(agent).get("state") == "drained")
    assert agent.ask("undrain").returncode == 0
    values = mine.get("-C", "G@role:web and G@row:7", "release,ports,test.ping")
    assert json.dumps(values["ports"]) == '{"web1": {"443": "https", "22": "ssh"}}'
    assert (values["release"], values["test.ping"]) == ({"web1": "2.4"}, {"web1": True})
    now = status(agent)
    assert (now["private_grains"], now["waiting_for_report"], now["settled"]) == (["dsn"], ["uptime"], True)
    assert now["functions"]["old"] == "restricted"


def restore_lasting_keys(mine, local):
    keys = json.loads(read_fixture(LASTING / "keys.json", local))
    for key, entry in keys.items():
        held = f"&acquire={entry['session']}" if entry["session"] else ""
        assert mine.consul.call("PUT", f"kv/{key}?flags={entry['flags']}{held}", entry["value"].encode())
    # A sighting names its manifest by an index, which is another one in this Consul.
    for key, entry in mine.consul.entries("mine/down/").items():
        manifest = key.replace("/down/", "/manifests/")
        then, now = keys[manifest]["index"], mine.consul.entries(manifest)[manifest]["ModifyIndex"]
        value = entry["Value"].replace(b":%d," % then, b":%d," % now)
        assert mine.consul.call("PUT", f"kv/{key}?flags={entry['Flags']}", value)


def assert_life_cycle_is_whole(mine):
    presence = json.loads(mine.query("presence").stdout)
    assert {host_id: (it["state"], it["reason"], it["failing"]) for host_id, it in presence.items()} == {
        "down1": ("down", None, ["f"]),
        "evicted1": ("evicted", None, []),
        "partial1": ("up", "not ready, so it withholds f", []),
        "stopped1": ("stopped", None, []),
        "unready1": ("unready", "exit 1", []),
        "wéb/1": ("drained", "new disk", []),
    }
    assert [host_id for host_id, it in presence.items() if it["since"] is None] == ["partial1"]
    assert (mine.hosts(), mine.get("*", "f")) == (["partial1"], {})
    web = {"down1": "d", "partial1": "p", "unready1": "u", "wéb/1": "w"}
    assert mine.get("--include-down", "-G", "role:web", "f") == web
    assert mine.get("--include-down", "*", "f") == {**web, "stopped1": "s"}
    report = json.loads(mine.query("get", "--include-down", "*", "key", "--out", "report").stdout)
    assert report["restricted"] == {"key": ["down1"]}
    for host_id in ["stopped1", "wéb/1"]:
        done = mine.query("hosts", "--include-down", "-C", f"{host_id} and G@db:password:x")
        assert (done.returncode, "needs the Salt master" in done.stderr) == (2, True)


def test_the_lasting_keys_and_a_drained_hosts_state_open_whole(mine):
    agent = mine.agent("wéb/1", ttl="60s", mine_functions={})
    agent.stop()
    sessions = {f"SESSION_{name}": new_session(mine) for name in ["web1", "partial1", "unready1"]}
    local = {**stand_ins(agent), **sessions}
    restore_lasting_keys(mine, local)
    assert_life_cycle_is_whole(mine)

    restore_state(LASTING, agent, local)
    agent.start()
    wait_for(lambda: agent.ask("send", "new", "1").returncode == 0)
    assert_life_cycle_is_whole(mine)
    entries = mine.consul.entries()
    assert status(agent)["published"]
    assert "Session" not in entries["mine/copies/w=C3=A9b=2F1/data/new"]
    assert agent.ask("undrain").returncode == 0
    assert mine.get("-G", "role:web", "f") == {"wéb/1": "w"}
