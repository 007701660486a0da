"""The engine's events, while the master is away and across a restart."""

from consul_mine_salt.events.outbox import Outbox


def hosts(*ids):
    return {host: {"f": "1"} for host in ids}


def delivered(outbox):
    events = []
    assert outbox.deliver(lambda event: events.append(event) or True)
    return [(event["initial"], event["joined"], event["left"]) for event in events]


def test_events_wait_for_the_master_and_keep_their_order(tmp_path):
    outbox = Outbox(tmp_path / "watch")
    for answer in (hosts("a", "b"), hosts("a"), hosts("a"), hosts("a", "b")):
        outbox.add(answer)
        assert not outbox.deliver(lambda event: False)
    assert delivered(outbox) == [(True, ["a", "b"], []), (False, [], ["b"]), (False, ["b"], [])]
    outbox.add(hosts("a", "b"))
    assert delivered(outbox) == []


def test_a_long_absence_merges_events_and_loses_no_departure(tmp_path):
    outbox = Outbox(tmp_path / "watch")
    outbox.add(hosts("dies"))
    delivered(outbox)
    for n in range(500):
        outbox.add(hosts(f"host{n}"))
    events = delivered(outbox)
    assert (len(events), events[0][2]) == (100, ["dies"])


def test_the_first_event_after_a_restart_names_who_left_meanwhile(tmp_path):
    before = Outbox(tmp_path / "new/watch")
    before.add(hosts("a", "b"))
    delivered(before)
    before.add(hosts("a"))
    after = Outbox(tmp_path / "new/watch")
    after.add(hosts("a", "c"))
    assert delivered(after) == [(True, ["a", "c"], ["b"])]


def test_a_damaged_file_does_not_stop_the_events(tmp_path, caplog):
    (tmp_path / "watch").write_text("[")
    outbox = Outbox(tmp_path / "watch")
    outbox.add(hosts("a"))
    assert delivered(outbox) == [(True, ["a"], [])]
    assert "Cannot read" in caplog.text
