"""A granted token's way from pillar to the agent, and a write that waits for its rule."""

import pytest

from consul_mine_salt.errors import ProgramFailed
from consul_mine_salt.publishing import token


@pytest.fixture
def minion(make_node, tmp_path, monkeypatch):
    monkeypatch.setattr(token, "FORMULAS_FILE", tmp_path / "formula")
    monkeypatch.setattr(token, "_FIRST_RETRY", 0)

    def make(secret, granted=True, functions=()):
        pillar = {"consul_mine": {"token": secret, "from_master": {"token_is_granted": granted}}}
        return make_node(functions, pillar=pillar, consul_mine={"state_dir": str(tmp_path)})

    return make


def test_only_a_granted_token_goes_to_the_agent(minion, tmp_path):
    assert token.take(minion("a reader's", granted=False)) is None and not (tmp_path / "token").exists()
    assert "hush" not in token.take(minion("hush"))
    assert (tmp_path / "token").read_text() == "hush"
    assert (tmp_path / "token").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("before", "after"), [("first", "second"), ("an operator's", "an operator's")])
def test_the_formulas_copy_follows_if_it_is_the_granted_one(minion, before, after):
    token.FORMULAS_FILE.write_text(before)
    token.FORMULAS_FILE.chmod(0o640)
    token.take(minion("first"))
    token.take(minion("second"))
    assert (token.FORMULAS_FILE.read_text(), token.FORMULAS_FILE.stat().st_mode & 0o777) == (after, 0o640)


def test_a_denied_write_is_repeated_until_the_master_allows_it(minion):
    events = []

    def write():
        if len(events) < 2:
            raise ProgramFailed("no rule", "denied")

    token.with_new_rules(minion("hush", functions={"event.send": events.append}), write)
    assert events == [token.DENIED_TAG] * 2


@pytest.mark.parametrize(("granted", "kind"), [(False, "denied"), (True, "unavailable")])
def test_what_no_rule_would_mend_fails_at_once(minion, granted, kind):
    def write():
        raise ProgramFailed("the cause", kind)

    with pytest.raises(ProgramFailed, match="the cause"):
        token.with_new_rules(minion("hush", granted), write)
