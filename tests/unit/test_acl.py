"""How a change of the master's `mine_get` reaches the minions."""

import pytest

from consul_mine_salt.master import acl, minions
from consul_mine_salt.node import Node
from consul_mine_salt.publishing import gone_back, write

ACL = {".*": ["open"]}


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Runs the first round of an engine whose minions reply so, and gives those that it asked."""
    monkeypatch.setattr(minions, "accepted", lambda _: {"a", "b", "c", "d"})

    def run(replies, **config):
        asked = []

        def ask(_node, ids, *_, **__):
            asked.extend(ids)
            return {minion: minions.Return(replies[minion]) for minion in ids if minion in replies}

        monkeypatch.setattr(minions, "ask", ask)
        opts = {"__role": "master", "cachedir": tmp_path, "ext_pillar": [{"consul_mine": {}}], **config}
        acl.tell_minions(Node(opts, {}, {}, is_runner=True), minions.Retries())
        return "".join(asked)

    return run


def test_each_minion_is_asked_until_it_follows_and_only_after_a_change(restart):
    assert restart({}) == restart({}, mine_get=ACL, ext_pillar=[]) == ""
    replies = {"a": True, "b": False, "c": "'consul_mine.follow_acl' is not available."}
    assert restart(replies, mine_get=ACL) == "abcd"
    assert restart({"b": True, "d": True}, mine_get=ACL) == "bd"
    assert restart({}, mine_get=ACL) == ""
    assert restart({}) == "abcd"


@pytest.mark.parametrize(
    ("mode", "known", "is_done", "calls"),
    [("stock", None, True, []), ("consul", None, False, ["refresh"]), ("mirror", ["open"], True, ["update"])],
)
def test_a_minion_reports_only_once_its_pillar_has_the_acl(make_node, mode, known, is_done, calls):
    made = []
    functions = {
        "saltutil.refresh_pillar": lambda wait: made.append("refresh"),
        "mine.update": lambda: made.append("update"),
    }
    pillar = {"consul_mine": {"mode": mode, "from_master": {"open_to_all": known}}}
    node = make_node(functions, pillar=pillar, __cli="salt-minion")
    assert (write.follow_acl(node, ["open"]), made) == (is_done, calls)


def test_a_minion_whose_mine_is_off_does_not_begin_to_publish(make_node):
    made = []
    pillar = {"consul_mine": {"mode": "consul", "from_master": {"open_to_all": []}}}
    node = make_node({"mine.update": lambda: made.append("update")}, pillar=pillar, mine_enabled=False)
    assert (write.follow_acl(node, []), made) == (True, [])
    gone_back.note_that_consul_has_the_mine(node)
    assert (write.follow_acl(node, []), made) == (True, ["update"])
