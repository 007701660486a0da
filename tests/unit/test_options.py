"""The keys under `consul_mine:`."""

import re

import jinja2
import pytest
import yaml

from consul_mine_salt import options
from consul_mine_salt.errors import MineError
from consul_mine_salt.node import Mode
from harness import ROOT

FORMULA = ROOT / "states/consul_mine"
BROKEN = {"_errors": ["Rendering SLS 'mine' failed"]}
MISSPELT = [("master_onyl", "master_only"), ("public_grain", "public_grains"), ("mdoe", "mode")]


@pytest.fixture(scope="module")
def macros():
    def fail(message):
        raise MineError(message)

    environment = jinja2.Environment(extensions=["jinja2.ext.do"])
    return environment.from_string((FORMULA / "options.jinja").read_text(), {"raise": fail}).module


@pytest.mark.parametrize(("key", "nearest"), MISSPELT)
def test_an_unknown_key_is_an_error_with_the_nearest_name(make_node, macros, key, nearest):
    section = {"consul_mine": {key: 1}}
    message = f"consul_mine:{key} is no option; the nearest is consul_mine:{nearest}$"
    listed = make_node(consul_mine=[{key: 1}])
    for node in (make_node(**section), make_node(pillar=section), make_node(grains=section), listed):
        with pytest.raises(MineError, match=message):
            node.option("consul_mine:mode")
    with pytest.raises(MineError, match=message):
        macros.check_keys([None, {key: 1}])


def test_a_minions_mistake_does_not_fail_the_master(make_node):
    node = make_node(grains={"consul_mine": {"mdoe": 1}}, __role="master", consul_mine={"mode": "consul"})
    assert node.option("consul_mine:mode") == "consul"


def test_the_formula_knows_the_same_keys(macros):
    assert set(macros.known) == set(options.KNOWN)


def test_every_key_that_is_read_or_shown_is_known():
    files = [*(ROOT / "saltext/src").rglob("*.py"), *FORMULA.rglob("*.sls"), *FORMULA.rglob("*.jinja")]
    read = {key for file in files for key in re.findall(r'"consul_mine:(\w+)', file.read_text())}
    shown = yaml.safe_load((FORMULA / "pillar.example").read_text())["consul_mine"]
    assert "mode" in read
    assert {*read, *shown} <= set(options.KNOWN)


def test_a_broken_pillar_has_the_options_of_the_last_sound_one(make_node, tmp_path):
    rules = [{"fun": "zk"}, {"fun": "ca"}]
    sound = {"consul_mine": {"mode": "consul", "include_down": rules, "token": "hidden"}}
    assert make_node(pillar=sound).mode is Mode.CONSUL
    assert "hidden" not in "".join(file.read_text() for file in tmp_path.iterdir())

    broken = make_node(pillar={**BROKEN, "consul_mine": {"include_down": rules[:1]}})
    assert (broken.mode, broken.option("consul_mine:include_down")) == (Mode.CONSUL, rules)
    assert make_node(pillar=BROKEN, consul_mine={"mode": "mirror"}).mode is Mode.MIRROR
    assert make_node(pillar=BROKEN, __role="master").mode is Mode.STOCK


def test_a_minion_with_no_mode_stays_stock_when_its_pillar_breaks(make_node, tmp_path):
    assert make_node(pillar={"colour": "blue"}).mode is make_node(pillar=BROKEN).mode is Mode.STOCK
    assert list(tmp_path.iterdir()) == []

    assert make_node(pillar={"consul_mine": {"mode": "consul"}}).mode is Mode.CONSUL
    assert make_node().mode is make_node(pillar=BROKEN).mode is Mode.STOCK


def test_a_call_from_a_masterless_pillar_does_not_forget_its_options(make_node):
    pillars = ({"consul_mine": {"mode": "consul"}}, {}, BROKEN)
    modes = [make_node(pillar=pillar, file_client="local").mode for pillar in pillars]
    assert modes == [Mode.CONSUL, Mode.STOCK, Mode.CONSUL]


def test_last_options_that_cannot_be_read_are_no_way_back_to_stock(make_node, tmp_path):
    (tmp_path / "consul_mine_options.json").write_text("[")
    with pytest.raises(MineError, match="pillar failed to render"):
        make_node(pillar=BROKEN).option("consul_mine:mode")
