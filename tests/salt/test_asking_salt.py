"""When the agent asks Salt, and what it keeps when Salt cannot say. The master is down throughout."""

import os
import signal

import pytest

from harness import holds_for, wait_for
from harness.agents import report, status

from .minion_host import SYNCED_GRAINS, files_under, grain_module
from .rig import PATIENCE

MODULE = f"{SYNCED_GRAINS}/own.py"
FILES = {
    "grains": "role: web",
    "minion.d/env.conf": "grains: {env: prod}",
    MODULE: grain_module({"rack": "r7"}),
}
AS_WRITTEN = "G@role:web and G@env:prod and G@rack:r7"
# Seconds. They hold a renewal, three looks at the files and many runs of each function.
WATCHED = 7


@pytest.fixture
def web1(host):
    host.write(FILES)
    return host.start()


def restart(host):
    host.agent.stop(signal.SIGUSR2)
    host.agent.start()


def placements(host):
    """Changes if a public key was rewritten, or was away for however short a time."""
    entries = host.entries().items()
    return {
        key: (entry["Session"], entry["ModifyIndex"])
        for key, entry in entries
        if key.split("/")[1] in ("data", "grains", "index")
    }


@pytest.mark.only_salt("3006")
def test_an_edit_of_any_file_that_salt_reads_shows(web1):
    web1.write({"grains": "role: db"})
    web1.wait_for_match("G@role:db")
    web1.write({MODULE: grain_module({"rack": "r88"})})
    web1.wait_for_match("G@rack:r88")
    web1.write({"minion.d/env.conf": f"include: {web1.minion.folder}/more/*.yaml"})
    web1.wait_for_match("not G@env:prod")
    web1.write({"more/new.yaml": "grains: {env: stage}"})
    web1.wait_for_match("G@env:stage and G@role:db and G@rack:r88")
    assert not web1.has_called_master()


@pytest.mark.only_salt("3008")
def test_the_id_follows_the_minions(web1):
    web1.write({"minion.d/id.conf": "id: renamed"})
    web1.wait_for_match(f"renamed and {AS_WRITTEN}")
    wait_for(lambda: not web1.matches("web1"), PATIENCE)


@pytest.mark.only_salt("3006")
def test_a_restart_leaves_no_gap_and_asks_nothing_of_the_master(web1):
    before = placements(web1)
    assert len(before) > 3
    for number in (signal.SIGUSR2, signal.SIGKILL):
        web1.agent.stop(number)
        web1.agent.start().wait_until_published(PATIENCE)
        assert placements(web1) == before

    web1.agent.stop(signal.SIGUSR2)
    web1.write({"grains": "role: db"})
    web1.agent.start()
    web1.wait_for_match("G@role:db")
    key = f"{web1.prefix}/data/test.ping/web1"
    assert (placements(web1)[key], web1.has_called_master()) == (before[key], False)


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        pytest.param("grains", "role: [web", "/m/grains", id="a grains file with bad syntax"),
        pytest.param("minion.d/env.conf", "grains: {env: [", "/m/minion.d/env.conf", id="a broken config"),
        pytest.param(MODULE, grain_module("1 / 0"), "own.give failed", id="a module that raises"),
        pytest.param(MODULE, "import no_such_library", "grain module own", id="a module that does not load"),
    ],
)
def test_what_salt_skips_keeps_its_last_grains(web1, file, text, cause):
    web1.write({file: text})
    web1.wait_for_problem(cause)
    assert web1.matches(AS_WRITTEN)

    # Salt's next answer lacks them too, and comes to another process.
    restart(web1)
    web1.write({f"{SYNCED_GRAINS}/other.py": grain_module({"team": "ops"})})
    web1.wait_for_match("G@team:ops")
    web1.wait_for_problem(cause)
    assert web1.matches(AS_WRITTEN)

    web1.write({file: None})
    web1.agent.wait_until_published(PATIENCE)
    web1.wait_for_match(f"not ( {AS_WRITTEN} )")


@pytest.mark.only_salt("3008")
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        pytest.param("exec sleep 300", "salt-call timed out", id="hangs"),
        pytest.param("exit 3", "gave no options", id="fails"),
        pytest.param(None, "was not found", id="is missing"),
    ],
)
def test_a_salt_call_that_does_not_answer_leaves_the_last_grains(web1, script, cause):
    before = placements(web1)
    web1.set_salt_call(script) if script else web1.salt_call.unlink()
    web1.configure(timeout="1s")
    web1.agent.signal(signal.SIGHUP)
    web1.write({"grains": "role: db"})
    web1.wait_for_problem(cause)
    restart(web1)
    web1.wait_for_problem(cause)
    wait_for(lambda: status(web1.agent)["published"], PATIENCE)
    assert placements(web1) == before

    web1.set_salt_call()
    web1.configure()
    web1.agent.signal(signal.SIGHUP)
    web1.wait_for_match("G@role:db")
    web1.agent.wait_until_published(PATIENCE)


@pytest.mark.only_salt("3006")
@pytest.mark.parametrize("cause", ["was not found", "/m/grains"])
def test_a_minion_that_has_never_answered_publishes_nothing(host, cause):
    host.write({"grains": "role: [web"})
    if cause == "was not found":
        host.salt_call.unlink()
    host.store.start(host.agent)
    host.wait_for_problem(cause)
    assert host.entries() == {}

    host.set_salt_call()
    host.write({"grains": "role: web"})
    host.wait_for_match("*")
    assert host.matches("G@role:web")


@pytest.mark.only_salt("3008")
def test_a_minion_that_has_not_read_an_edit_does_not_undo_it(host):
    def update():
        """As a minion that started with this test would."""
        grains = {"role": "web", "tier": "front", "pid": os.getpid()}
        functions = {"test.ping": {}, "motd": {"value": "hello"}}
        assert (
            report(host.agent, version=2, complete=True, grains=grains, functions=functions).returncode == 0
        )

    def view():
        grains = host.grains()
        return (
            grains.get("role"),
            grains.get("tier"),
            set(host.get("*", "test.ping,motd,network.get_hostname")),
        )

    host.write({"minion.d/own.conf": "grains: {role: web, tier: front}\nmine_functions: {test.ping: []}"})
    host.start()
    update()
    assert view() == ("web", "front", {"test.ping", "motd"})

    host.write({"minion.d/own.conf": "grains: {role: db}\nmine_functions: {network.get_hostname: []}"})
    edited = ("db", None, {"network.get_hostname", "motd"})
    wait_for(lambda: view() == edited, PATIENCE, every=0.25)
    update()
    assert view() == edited
    restart(host)
    host.agent.wait_until_published(PATIENCE)
    update()
    assert view() == edited


@pytest.mark.only_salt("3006")
def test_an_idle_agent_writes_nothing_and_does_not_ask_salt(host):
    def traces():
        return host.times_asked, host.entries(), files_under(host.folder)

    def has_come_to_rest():
        before = traces()
        try:
            holds_for(WATCHED, lambda: traces() == before, every=0.5)
        except AssertionError:
            return False
        return True

    host.write(FILES)
    host.configure(interval="500ms")
    host.start()
    wait_for(has_come_to_rest, 4 * WATCHED, "the agent to stop writing")

    # A minion writes this as it starts.
    asked = host.times_asked
    host.write({"minion.d/_schedule.conf": "schedule: {}"})
    holds_for(3, lambda: host.times_asked == asked)
