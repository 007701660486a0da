"""Which hosts the master evicts by its accepted keys, and which it calls up."""

import json
import os
import shutil

import pytest
import salt.config

from consul_mine_salt.errors import MineError
from consul_mine_salt.master import clearing, evictions, minions, presence
from consul_mine_salt.master.ledger import Ledger
from consul_mine_salt.node import Node
from consul_mine_salt.tokens import grants
from consul_mine_salt.tokens.upkeep import Upkeep
from harness import ROOT


def after(*looks):
    """A ledger that has seen these lists of keys, one letter a key, and all that it refused."""
    ledger = Ledger()
    return ledger, set().union(*(ledger.observe(set(keys)) for keys in looks))


@pytest.mark.parametrize(
    ("looks", "evicted", "refused"),
    [
        (["abc", "ab"], "", ""),
        (["abc", "ab", "ab"], "c", ""),
        (["abc", "ab", "abc", "ab"], "", ""),
        (["a", "", ""], "a", ""),
        (["abcd", "ab", "ab"], "cd", ""),
        (["ab", "", ""], "", "ab"),
        (["abcde", "ab", "ab", "ab"], "", "cde"),
        # The first look falls in the middle of `salt-key -D`.
        (["abcde", "abcd", "", ""], "", "abcde"),
        # A rebuilt master accepts its minions again one by one, and the slow ones stay in the mine.
        (["abcde", "", "", "abcd", "abcd"], "", "abcde"),
        (["abcde", "ab", "ab", "a", "a"], "b", "cde"),
    ],
)
def test_a_key_that_stays_deleted_is_evicted_unless_most_went_with_it(looks, evicted, refused):
    ledger, refusals = after(*looks)
    assert (ledger.evicted, ledger.to_evict, ledger.to_revoke) == (set(evicted),) * 3
    assert refusals == set(refused)


def test_a_key_that_is_accepted_again_cancels_what_is_still_to_do():
    ledger, _ = after("abc", "ab", "ab", "abc")
    ledger.compare({"c"})
    assert (ledger.evicted, ledger.to_evict, ledger.to_revoke, ledger.to_lift) == (set(), set(), set(), {"c"})


@pytest.fixture
def master(tmp_path, fake_program):
    """A master's real key store, and a program that notes its calls and lists the marks in a file."""

    class Master:
        keys, marks, outage = tmp_path / "pki/minions", tmp_path / "marks", tmp_path / "outage"
        folders = {"pki_dir": str(keys.parent), "cachedir": str(tmp_path), "sock_dir": str(tmp_path)}
        node = Node({**salt.config.master_config(os.devnull), **folders}, {}, {}, is_runner=True)

        def rounds(self, count=2):
            """The calls that changed something."""
            (tmp_path / "calls").write_text("")
            for _ in range(count):
                evictions.follow_keys(self.node, {})
            return (tmp_path / "calls").read_text().splitlines()

    fake_program(
        "consul-mine",
        f'cd {tmp_path}; [ -e outage ] && exit 3; case "$*" in *--list) exec cat marks; esac\n'
        'echo "$*" >>calls; echo {}',
    )
    Master.keys.mkdir(parents=True)
    for name in ("a", "b", "-c"):
        (Master.keys / name).write_text("key")
    Master.marks.write_text("[]")
    return Master()


def delete(master, name):
    master.rounds(1)
    (master.keys / name).unlink()
    calls = master.rounds()
    master.marks.write_text(json.dumps([name]))
    return calls


def test_a_host_is_evicted_once_and_again_only_when_its_mark_is_lost(master):
    assert delete(master, "-c") == ["evict -- -c"]
    assert master.rounds() == []
    master.marks.write_text("[]")
    assert master.rounds(1) == ["evict -- -c"]


def test_a_first_look_lifts_nothing_and_a_key_accepted_later_does(master):
    master.marks.write_text('["a", "new"]')
    assert master.rounds() == []
    (master.keys / "new").write_text("key")
    assert master.rounds() == ["evict --lift -- new"]


def test_a_deletion_in_an_outage_is_carried_out_afterwards(master):
    master.rounds(1)
    master.outage.touch()
    (master.keys / "a").unlink()
    with pytest.raises(MineError):
        master.rounds()
    master.outage.unlink()
    assert master.rounds(1) == ["evict -- a"]


def test_a_readmitted_host_is_not_evicted_again(master):
    delete(master, "a")
    evictions.readmit(master.node, {"a"}, {})
    master.marks.write_text("[]")
    assert master.rounds() == []


def test_a_token_is_revoked_once(master, monkeypatch):
    revoked = []
    monkeypatch.setattr(grants, "revoke", lambda _, ids, **__: revoked.append(ids))
    delete(master, "a")
    Upkeep(master.node).revoke_deleted()
    Upkeep(master.node).revoke_deleted()
    assert revoked == [["a"]]


def test_a_missing_key_folder_evicts_nobody_and_lifts_nothing(master):
    master.marks.write_text('["a"]')
    master.rounds(1)
    away = master.keys.rename(master.keys.with_name("away"))
    for _ in range(3):
        with pytest.raises(MineError, match="accepted keys, is missing"):
            master.rounds(1)
    away.rename(master.keys)
    assert master.rounds() == []


def test_keys_that_all_go_and_return_lift_only_the_marks_made_meanwhile(master):
    master.marks.write_text('["a"]')
    master.rounds(1)
    away = master.keys.rename(master.keys.with_name("away"))
    master.keys.mkdir()
    assert master.rounds(3) == []
    master.marks.write_text('["a", "b"]')
    away.replace(master.keys)
    assert master.rounds() == ["evict --lift -- b"]


def test_the_ledger_of_the_last_release_opens_whole(master, tmp_path):
    shutil.copy(ROOT / "tests/fixtures/master-1/consul_mine_keeper.json", tmp_path)
    master.marks.write_text('["b"]')
    assert master.rounds(1) == ["evict -- gone", "evict --lift -- b"]
    with evictions.open_ledger(master.node) as ledger:
        assert ledger.to_revoke == {"gone"}


def test_evictions_go_to_the_datacenters_of_the_masters_config(master):
    master.node = Node(
        {**master.node.opts, "consul_mine": {"datacenter": ["dc1", "dc2"]}}, {}, {}, is_runner=True
    )
    assert delete(master, "a") == ["evict --datacenter=dc1,dc2 -- a"]


def test_only_accepted_keys_match(master, monkeypatch):
    found = {"minions": ["a", "roster-host"]}
    monkeypatch.setattr("salt.utils.minions.CkMinions.check_minions", lambda *_, **__: found)
    assert minions.matching(master.node, "*", "glob") == ["a"]


def test_with_no_data_cache_only_a_target_of_ids_matches(master):
    node = Node({**master.node.opts, "minion_data_cache": False}, {}, {}, is_runner=True)
    assert minions.matching(node, "a*", "glob") == ["a"]
    with pytest.raises(MineError, match="minion_data_cache"):
        minions.matching(node, "* and not a", "compound")


def test_deleting_most_keys_logs_the_command_to_run(master, caplog):
    master.rounds(1)
    for name in ("a", "b"):
        (master.keys / name).unlink()
    assert master.rounds(3) == []
    assert caplog.text.count("consul-mine evict -- a b") == 1


def test_a_corrupt_ledger_is_set_aside(master, tmp_path):
    (tmp_path / "consul_mine_keeper.json").write_text("[")
    assert delete(master, "a") == ["evict -- a"]
    assert (tmp_path / "consul_mine_keeper.corrupt").read_text() == "["


def test_up_lists_the_hosts_whose_agents_run(master, fake_program):
    hosts = {state: {"state": state} for state in ("up", "drained", "unready", "stopped", "down", "evicted")}
    fake_program("consul-mine", f"echo '{json.dumps(hosts)}'")
    assert presence.running(master.node, "*", "glob") == ["drained", "unready", "up"]


def test_clearing_reads_with_the_engines_token(master, fake_program, tmp_path, monkeypatch):
    fake_program("consul-mine", f'echo "$CONSUL_HTTP_TOKEN_FILE" >{tmp_path}/used; echo {{}}')
    monkeypatch.setattr(minions, "matching", lambda *_: [])
    assert clearing.note(master.node, {"fun": "runner.cache.clear_mine", "return": True, "fun_args": ["a"]})
    clearing.carry_out(master.node, minions.Retries(), {"CONSUL_HTTP_TOKEN_FILE": "/keepers"})
    assert (tmp_path / "used").read_text() == "/keepers\n"
