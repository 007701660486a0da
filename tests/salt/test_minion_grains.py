"""The published grains are Salt's own, less the private ones, on a minion with no extension."""

import json
from dataclasses import dataclass, field

import pytest

from harness import wait_for
from harness.agents import status

from .minion_host import SYNCED_GRAINS, grain_module
from .rig import PATIENCE

# They describe the process that loaded them.
PER_PROCESS = {"pid", "cwd", "path", "systempath", "pythonpath"}

YAML_TYPES = """\
role: web
env: yes
rack: 010
tier: 12:30
zone: 1.10
site: Zürich
tags: [a, 0x1F, ~]
base: &base {port: 80, 443: https}
here: {<<: *base, port: 81}
built: 2024-03-01
"""


@dataclass
class Case:
    files: dict
    # A target that Salt's answer matches, so that no case passes because Salt ignored its files.
    target: str
    private: set = field(default_factory=lambda: {"kernelparams"})


CASES = {
    "the default list": Case(
        {
            "grains": {
                "roles": ["web", "cache"],
                "db_pass": "x1",
                "dsn": "postgres://app:x2@db/app",
                "tags": {"owner": "ops"},
                "services": [{"name": "shop"}],
            },
            "minion.d/grains.conf": {"grains": {"env": "prod", "shard": 4}},
        },
        "G@roles:cache and G@env:prod",
        private={"kernelparams", "db_pass", "dsn", "tags", "services", "shard"},
    ),
    "the types of YAML": Case(
        {"grains": YAML_TYPES, "minion.d/all.conf": {"consul_mine": {"public_grains": ["*"]}}},
        "G@env:True and G@tier:750 and G@here:443:https",
        private=set(),
    ),
    "a blacklist and includes": Case(
        {
            "grains": {"role": "file", "rack": "r1", "zone": "z1", "team": "ops"},
            "minion.d/a.conf": {"grains": {"role": "a", "tier": "a"}, "grains_blacklist": ["rack", "zon*"]},
            "minion.d/b.conf": {"grains": {"role": "b"}, "include": ["../more/*.yaml"]},
            "minion.d/c.conf.disabled": {"grains": {"role": "c"}},
            "more/one.yaml": {"grains": {"app": "shop"}},
        },
        "G@tier:a and G@team:ops and G@app:shop and not G@rack:r1 and not G@zone:z1",
    ),
    "a deep merge": Case(
        {
            "grains": {"site": {"dc": "ams"}},
            f"{SYNCED_GRAINS}/site.py": grain_module({"site": {"rack": "r7"}, "ipv4": ["198.51.100.7"]}),
            "minion.d/merge.conf": {"grains_deep_merge": True, "consul_mine": {"public_grains": ["site"]}},
        },
        "G@site:rack:r7 and G@site:dc:ams and S@198.51.100.0/24",
    ),
    "modules, and an id from the minion_id file": Case(
        {
            "minion.d/id.conf": None,
            "etc/salt/minion_id": "cached.example.com\n",
            "grains": {"tier": "file"},
            f"{SYNCED_GRAINS}/own.py": grain_module({"env": "prod", "tier": "module", "os": "Own", "n": 1}),
            f"{SYNCED_GRAINS}/noisy.py": grain_module("print('a line of its own') or {'team': 'ops'}"),
        },
        "cached.example.com and G@env:prod and G@os:Own and G@team:ops",
        private={"kernelparams", "n"},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_published_grains_are_salts_less_the_private_ones(host, name):
    case = CASES[name]
    host.write(case.files)
    host.start()
    assert (host.matches(case.target), host.matches(f"not ( {case.target} )")) == (True, False)

    salts = host.ask_salt("grains.items")
    assert host.grains() == {k: v for k, v in salts.items() if k not in case.private | PER_PROCESS}
    assert set(status(host.agent)["private_grains"]) == case.private


@pytest.mark.only_salt("3008")
def test_a_private_grain_is_refused_with_the_line_that_publishes_it(host):
    host.write({"grains": {"shard": 4}})
    host.start()
    for target in ("G@shard:4", "not G@shard:4"):
        done = host.query("hosts", "-C", target)
        assert (done.returncode, done.stdout) == (2, "")
        assert "public_grains: [shard]" in done.stderr

    host.write({"minion.d/public.conf": "consul_mine: {public_grains: [shard]}"})
    wait_for(lambda: host.grains().get("shard") == 4, PATIENCE, every=0.25)
    assert json.loads(host.query("hosts", "-G", "shard:4").stdout) == ["web1"]


def test_salts_cache_of_grains_is_passed_by(host):
    host.write({"grains": "role: old", "minion.d/cache.conf": "grains_cache: true"})
    assert host.ask_salt("grains.get", "role") == "old"
    host.write({"grains": "role: new"})
    assert host.start().grains()["role"] == "new"


def test_asking_salt_does_not_fix_the_minions_id(host):
    host.write({"minion.d/id.conf": None})
    host.start()
    assert list(host.minion.folder.rglob("minion_id")) == []
    assert status(host.agent)["id"] == host.ask_salt("grains.get", "id")
    assert list(host.minion.folder.rglob("minion_id")) != []
