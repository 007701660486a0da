"""What the master puts together for `consul-mine grant`."""

from consul_mine_salt.tokens.needs import combine, uses_only
from consul_mine_salt.tokens.store import TokenStore, digest


def test_every_place_in_pillar_that_names_a_function_or_grain_counts():
    agent = {"mine_functions": {"b": []}, "grains": {"rack": 2}, "ready": {"service": "web"}}
    pillar = {"mine_functions": ["a"], "consul_mine": {"token": "hush", "agent": agent, "present": {"c": {}}}}
    needs = combine({"functions": ["d"]}, {"role": "web", "rack": 1}, pillar, ["e"])
    assert sorted(needs.pop("functions")) == ["a", "b", "c", "d", "e"]
    assert needs == {"grains": {"role": "web", "rack": 2}, "service": "web"}


def test_what_json_cannot_hold_costs_only_itself():
    reply = {"functions": "text", "rules": b"\xff", "node": "db1"}
    needs = combine(reply, {"role": "web", "load": float("nan")}, {"mine_functions": 7}, ["f"])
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
