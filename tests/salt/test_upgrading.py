"""A minion opens a state directory of format 1, and says what it no longer publishes."""

import json
import re
from pathlib import Path

import pytest

from harness import ROOT, wait_for
from harness.agents import command, report, status

from .rig import PATIENCE

pytestmark = pytest.mark.only_salt("3008")

# The files that the agent had read when it wrote format-1-minion.
MINION = {
    "grains": "role: web\nshard: 4",
    "minion.d/mine.conf": {"mine_functions": {"network.ip_addrs": [], "motd": command("echo hello")}},
}


def restore(host, fixture):
    local = {
        "MACHINE": Path("/etc/machine-id").read_text().strip(),
        "BOOT": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        "SALT_DIR": str(host.minion.folder),
    }
    state = (ROOT / "tests/fixtures" / fixture / "state/state.json").read_text()
    for stand_in, value in local.items():
        state = state.replace(stand_in, value)
    host.agent.state_dir.mkdir(mode=0o700)
    (host.agent.state_dir / "state.json").write_text(state)
    host.write({"minion.d/id.conf": f"id: {json.loads(state)['owner']['id']}"})


def lines_about_the_upgrade(host):
    """Those of `status`, and those of `doctor`, which gives the step on the next line."""
    in_status = re.findall(".*no longer publishes.*", host.agent.ask("status").stdout)
    in_doctor = re.findall("PROBLEM +upgrade.*\n.*", host.query("doctor").stdout)
    return "\n".join(in_status), "\n".join(in_doctor)


@pytest.mark.parametrize(
    ("fixture", "sent", "grains"),
    [
        ("format-1", {"release": {"build": 2**70, "tag": "é"}, "my key": None}, ["cloud", "motd"]),
        ("format-1-lasting", {"f": "w"}, ["db"]),
    ],
)
def test_sent_values_stay_and_grains_that_are_now_private_are_named(host, fixture, sent, grains):
    restore(host, fixture)
    host.store.start(host.agent)
    wait_for(lambda: "saltversion" in str(host.entries()), PATIENCE, "Salt's grains", every=0.25)
    for name, value in sent.items():
        assert host.get("--include-down", "*", name) == {"wéb/1": value}
    assert set(status(host.agent)["no_longer_published"]["grains"]) - {"kernelparams"} == set(grains)
    for said in lines_about_the_upgrade(host):
        assert all(word in said for word in (*grains, "public_grains")), said


def test_a_function_that_the_agent_ran_is_named_until_the_step_is_taken(host):
    host.write(MINION)
    restore(host, "format-1-minion")
    host.start().wait_for_match("G@saltversion:*")
    assert host.get("-G", "role:web", "release,motd") == {"release": {"web1": "1.4.2"}}
    assert status(host.agent)["no_longer_published"] == {"functions": ["motd"], "grains": ["shard"]}
    for said in lines_about_the_upgrade(host):
        assert all(word in said for word in ("motd", "mirror", "shard", "public_grains")), said

    functions = {"motd": {"value": "hello"}, "network.ip_addrs": {}}
    done = report(host.agent, version=2, complete=True, functions=functions, public_grains=["shard"])
    assert done.returncode == 0, done.stderr
    assert host.get("-G", "shard:4", "motd") == {"web1": "hello"}
    assert lines_about_the_upgrade(host) == ("", "")


def test_what_was_saved_stands_for_salts_answer_while_salt_cannot_be_asked(host):
    host.write(MINION)
    restore(host, "format-1-minion")
    host.salt_call.unlink()
    host.store.start(host.agent)
    host.wait_for_problem("was not found")
    host.wait_for_match("G@role:web")
    assert host.get("-G", "role:web", "release") == {"web1": "1.4.2"}
    assert list(host.get("-G", "role:web", "network.ip_addrs")) == ["web1"]
