"""The engine's events. test_dead_host.py follows one all the way to HAProxy."""

import os
import signal
from pathlib import Path

import pytest

from harness import wait_for

from .rig import PATIENCE


def watchers(family):
    """The `consul-mine watch` processes in a daemon's process group."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            words = (folder / "cmdline").read_text().split("\0")
            if words[1:2] == ["watch"] and os.getpgid(int(folder.name)) == family.process.pid:
                found.append(int(folder.name))
        except (OSError, UnicodeError):
            continue
    return found


def test_events_name_who_joined_changed_and_left(cluster):
    assert cluster.next_event(0)["initial"] is True
    seen = len(cluster.events())
    agent = cluster.mine.agent("web9", grains={"role": "web"})
    try:
        joined = cluster.next_event(seen, joined=["web9"])
        assert (joined["initial"], joined["changed"], "web9" in joined["hosts"]) == (False, [], True)

        # What changes while the program is being started again is not lost.
        [watcher] = watchers(cluster.daemons["master"])
        os.kill(watcher, signal.SIGKILL)
        assert agent.ask("send", "network.ip_addrs", '["127.0.0.19"]').returncode == 0
        changed = cluster.next_event(seen, changed=["web9"])
        assert (changed["initial"], changed["joined"], changed["left"]) == (False, [], [])
        wait_for(lambda: "The watch web stopped" in cluster.daemons["master"].log, PATIENCE)
    finally:
        agent.stop()
    assert "web9" not in cluster.next_event(seen, left=["web9"])["hosts"]


@pytest.mark.only_salt("3008")
def test_a_host_that_leaves_while_the_engine_is_away_is_named_afterwards(cluster):
    seen = len(cluster.events())
    agent = cluster.mine.agent("web8", grains={"role": "web"})
    try:
        cluster.next_event(seen, joined=["web8"])
        [watcher] = watchers(cluster.daemons["master"])
        engine = int(Path(f"/proc/{watcher}/stat").read_text().rpartition(")")[2].split()[1])
        os.kill(engine, signal.SIGSTOP)
    finally:
        agent.stop()
    # The master starts it again.
    os.kill(engine, signal.SIGKILL)
    os.kill(watcher, signal.SIGKILL)
    event = cluster.next_event(seen, initial=True)
    assert (event["left"], event["joined"]) == (["web8"], ["web1", "web2"])
