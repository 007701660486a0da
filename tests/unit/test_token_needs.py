"""What the master puts together for `consul-mine grant`."""

import pytest

from consul_mine_salt.secret_files import digest
from consul_mine_salt.tokens.needs import combine, uses_only
from consul_mine_salt.tokens.store import Granted, TokenStore
from harness import ROOT


def test_every_place_in_pillar_that_names_a_function_or_grain_counts():
    agent = {"mine_functions": {"b": []}, "grains": {"rack": 2}, "ready": {"service": "web"}}
    pillar = {"mine_functions": ["a"], "consul_mine": {"token": "hush", "agent": agent, "present": {"c": {}}}}
    needs = combine({"functions": ["d"]}, pillar, ["e"])
    assert sorted(needs.pop("functions")) == ["a", "b", "c", "d", "e"]
    assert needs == {"grains": {"rack": 2}, "service": "web"}


def test_what_json_cannot_hold_costs_only_itself():
    reply = {"functions": "text", "rules": b"\xff", "node": "db1"}
    agent = {"grains": {"role": "web", "load": float("nan")}}
    needs = combine(reply, {"mine_functions": 7, "consul_mine": {"agent": agent}}, ["f"])
    assert needs == {"functions": ["f"], "grains": {"role": "web"}}


def test_an_old_token_in_either_place_holds_up_its_retirement():
    assert uses_only({"tokens": [digest("new")]}, "new")
    assert not uses_only({"tokens": [digest("new"), digest("old")]}, "new")
    assert not uses_only({}, "new")


def test_the_store_is_private_and_takes_any_id(tmp_path):
    store = TokenStore({"pki_dir": tmp_path})
    store.write("../" * 100, "hush")
    assert (store.read("../" * 100), store.read("web1")) == ("hush", None)
    assert [path.stat().st_mode & 0o777 for path in sorted(tmp_path.rglob("*"))] == [0o700, 0o600]


def test_the_tokens_that_the_last_release_stored_are_read():
    assert TokenStore({"pki_dir": ROOT / "tests/fixtures/master-1"}).read("web1") == "made-up-token"


def listed(**accessors):
    return {minion: {"accessor": name, "outdated": name == "released"} for minion, name in accessors.items()}


@pytest.mark.parametrize(
    ("in_consul", "gone", "due"),
    [
        (listed(a="1", b="2", c="3"), "", ""),
        (listed(a="1", b="2"), "", "c"),
        (listed(a="rotated", b="2", c="3", stranger="4"), "", "a"),
        (listed(a="released", b="2", c="3"), "", "a"),
        # Another master revoked b.
        (listed(a="1", c="3"), "b", ""),
        # Consul lost them all.
        (listed(), "ab", "abc"),
    ],
)
def test_the_engine_grants_what_is_new_or_changed(in_consul, gone, due):
    granted = Granted({"a": "1", "b": "2", **({"c": "3"} if "c" in in_consul else {})})
    assert granted.compare(in_consul, set("abc")) == (set(gone), set(due))


def test_a_token_revoked_by_hand_stays_revoked_until_its_key_is_deleted():
    granted = Granted({"a": "1", "b": "2"})
    granted.remove({"a"}, revoked=True)
    assert granted.compare(listed(b="2"), set("ab")) == (set(), set())
    granted.remove({"a"}, revoked=False)
    assert granted.compare(listed(b="2"), set("ab")) == (set(), {"a"})
