"""The file that `consul_mine.master` writes, and what `check` is told of a master."""

import json

import pytest
import salt.config

from consul_mine_salt.errors import MineError
from consul_mine_salt.master import setup
from consul_mine_salt.node import Node

PILLAR, ENGINE = {"consul_mine": {}}, {"consul_mine_keeper": {}}
OWN = {
    "ext_pillar": [{"cmd_json": "echo {}"}],
    "engines": [{"logstash": {}}],
    "consul_mine": {"acl_token": "hush"},
}


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Writes these files, sets the master up twice, and returns the config as Salt reads it."""
    monkeypatch.setattr(setup, "_sync_extension", lambda *_: [])
    (tmp_path / "master.d").mkdir()

    def run(files, mode=None):
        for name, content in {"master": {}, **files}.items():
            (tmp_path / name).write_text(json.dumps(content))
        assert setup.configure(tmp_path, mode, test=True) == setup.configure(tmp_path, mode, test=False) != {}
        assert setup.configure(tmp_path, mode, test=False) == {}
        opts = salt.config.master_config(str(tmp_path / "master"))
        return {key: opts[key] for key in OWN}

    return run


def test_a_stock_master_gets_the_mode_the_pillar_and_the_engine(configure):
    assert configure({}) == {"consul_mine": {"mode": "consul"}, "ext_pillar": [PILLAR], "engines": [ENGINE]}


@pytest.mark.parametrize("file", ["master", "master.d/a.conf", "master.d/consul_mine.conf"])
def test_what_the_master_had_stays_in_force(configure, file):
    assert configure({file: OWN}, "mirror") == {
        "consul_mine": {"acl_token": "hush", "mode": "mirror"},
        "ext_pillar": [*OWN["ext_pillar"], PILLAR],
        "engines": [*OWN["engines"], ENGINE],
    }


def test_a_later_run_with_no_mode_keeps_the_one_that_was_set(configure, tmp_path):
    configure({}, "mirror")
    assert setup.configure(tmp_path, None, test=False) == {}


@pytest.mark.parametrize("file", ["master", "master.d/z.conf"])
def test_a_master_that_was_set_up_by_hand_gets_nothing_twice(configure, file):
    engines = [{"consul_mine_keeper": {"forget_after": "30d"}}]
    by_hand = {"consul_mine": {"mode": "mirror"}, "ext_pillar": [PILLAR], "engines": engines}
    assert configure({file: by_hand}) == by_hand


def test_a_token_from_the_main_config_is_readable_only_by_the_master(configure, tmp_path):
    configure({"master": OWN})
    assert (tmp_path / "master.d/consul_mine.conf").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("files", "mode", "cause"),
    [
        ({}, "konsul", "use stock, mirror or consul"),
        ({"master.d/a.conf": {"consul_mine": {"mode": "stock"}}}, "consul", "sets the mode stock"),
        ({"master": {"include": "last"}, "last": {"engines": []}}, None, "hides"),
    ],
)
def test_what_would_not_take_effect_is_refused(configure, files, mode, cause):
    with pytest.raises(MineError, match=cause):
        configure(files, mode)


def test_each_problem_of_a_master_has_its_fix(tmp_path, monkeypatch):
    monkeypatch.setattr(setup, "_SECONDS_FOR_AN_ENGINE_TO_START", 0.1)
    assert ["consul_mine.master" in line for line in setup.problems(Node({}, {}, {}))] == [True, True]

    node = Node({"cachedir": tmp_path, "ext_pillar": [PILLAR], "engines": [ENGINE]}, {}, {})
    engine = setup.EngineStatus(node)
    engine.set(cannot_evict="Permission denied")
    assert "would not evict: Permission denied" in setup.problems(node)[0]
    engine.set(cannot_evict=None)
    assert setup.problems(node) == []
    engine.close()
    assert "is not running" in setup.problems(node)[0]
