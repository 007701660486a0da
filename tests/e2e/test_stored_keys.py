"""The keys of version 0.3 are read whole, alone and beside those of earlier agents."""

import json
import re

from harness import ROOT

FIXTURES = ROOT / "tests/fixtures"
LIVE = ["back1", "forgetful1", "unsettled1", "up1"]


def restore(mine, fixture, wanted=lambda key: True):
    """A fixture names each session by a stand-in."""
    keys = json.loads((FIXTURES / fixture / "keys.json").read_text())
    keys = {key: entry for key, entry in keys.items() if wanted(key)}
    sessions = {
        stand_in: mine.consul.call("PUT", "session/create", {"Behavior": "delete"})["ID"]
        for stand_in in {entry["session"] for entry in keys.values()} - {None}
    }
    for key, entry in keys.items():
        value = entry["value"]
        for stand_in, session in sessions.items():
            value = value.replace(f'"{stand_in}"', f'"{session}"')
        held = f"&acquire={sessions[entry['session']]}" if entry["session"] else ""
        assert mine.consul.call("PUT", f"kv/{key}?flags={entry['flags']}{held}", value.encode())


def test_copies_for_two_days_markers_and_a_host_that_is_still_joining(mine):
    restore(mine, "format-1-two-days")
    remembered = {name: name for name in [*LIVE, "down1", "kept1", "stopped1"]}
    for target in [["*"], ["-G", "role:web"]]:
        assert mine.get(*target, "f,g0") == {"f": {name: name for name in LIVE}}
        assert mine.get("--include-down", *target, "f,g0") == {"f": remembered}
    states = {name: own["state"] for name, own in json.loads(mine.query("presence").stdout).items()}
    assert [states[name] for name in ["back1", "down1", "kept1", "stopped1"]] == [
        "up",
        "down",
        "down",
        "stopped",
    ]
    done = mine.query("hosts", "-G", "owner:ops")
    assert (done.returncode, "public_grains" in done.stderr) == (2, True)

    restore(mine, "format-1-lasting", lambda key: not re.search("/(down/|down1|stopped1)", key))
    earlier = {"partial1": "p", "unready1": "u", "wéb/1": "w"}
    assert mine.get("--include-down", "-G", "role:web", "f") == remembered | earlier
    assert mine.hosts() == sorted([*LIVE, "partial1"])
