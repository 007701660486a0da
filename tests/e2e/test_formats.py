"""What format 1 stored opens whole. The fixtures never change."""

import json
import shutil

from harness import ROOT, wait_for

FIXTURE = ROOT / "tests/fixtures/format-1"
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
    here = json.loads((agent.state_dir / "session.json").read_text())
    session = new_session(mine)
    keys = restore_keys(mine, session)
    shutil.copytree(FIXTURE / "state", agent.state_dir, dirs_exist_ok=True)
    # The fixture has stand-ins for what belongs to one machine, boot and Consul.
    local = {"MACHINE": here["owner"]["machine_id"], "BOOT": here["content"]["boot_id"], "SESSION": session}
    for file in agent.state_dir.glob("*.json"):
        for stand_in, value in local.items():
            file.write_text(file.read_text().replace(stand_in, value))

    agent.start()
    wait_for(lambda: agent.ask("send", "new", "1").returncode == 0)
    assert_whole(mine)
    entries = mine.consul.entries()
    assert {entry["Session"] for entry in entries.values()} == {session}
    for key in (key for key in keys if "/data/" in key and "network" not in key):
        assert entries[key]["Value"].decode() == keys[key]["value"]
    assert list(mine.get("*", "network.get_hostname")) == ["wéb/1"]
