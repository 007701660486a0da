"""Which changes of state the master's engine fires."""

from consul_mine_salt.events.hosts import Announced, tag


def presence(**states):
    return {host: {"state": state} for host, state in states.items()}


def fired(announced, changes):
    events = []
    announced.fire(changes, lambda data, name: events.append((name, data["previous"])))
    return events


def test_a_first_look_fires_nothing():
    assert Announced().missed(presence(a="up", b="down")) == []


def test_what_changed_while_the_engine_was_away_is_fired_once():
    announced = Announced({"same": "up", "back": "down", "died": "up", "gone": "stopped"})
    missed = announced.missed(presence(same="up", back="up", died="down", new="up"))
    from_the_keeper = {"id": "died", "state": "down", "previous": None}
    assert fired(announced, [*missed, from_the_keeper]) == [
        ("consul_mine/host/back/up", "down"),
        ("consul_mine/host/died/down", "up"),
        ("consul_mine/host/gone/forgotten", "stopped"),
        ("consul_mine/host/new/up", None),
    ]
    assert "gone" not in announced.states


def test_an_id_cannot_pass_for_another_hosts_tag():
    assert tag("db1/down\n\n", "up") == "consul_mine/host/db1%2Fdown%0A%0A/up"


def test_a_state_that_began_just_before_the_keeper_is_fired_with_the_next():
    changes = [{"id": host, "state": "drained", "previous": "up"} for host in ("known", "new")]
    assert fired(Announced({"known": "up"}), changes) == [
        ("consul_mine/host/known/drained", "up"),
        ("consul_mine/host/new/up", None),
        ("consul_mine/host/new/drained", "up"),
    ]


def test_the_copies_that_a_moved_host_left_behind_go_with_no_event():
    assert (
        fired(Announced({"moved": "up"}), [{"id": "moved", "state": "forgotten", "previous": "down"}]) == []
    )
