"""docs/asking.md, with the real tools. The one for `salt -L` is in tests/salt."""

import json
import os
import re
from pathlib import Path

import pytest

from harness import TOOLS, Daemon, Mine, free_port, run, wait_for
from harness.recipes import save_recipe

TOFU = Path(os.environ.get("TOFU_PREFIX", TOOLS / "tofu"))
INJECTION = "x 203.0.113.9:22\n  ProxyCommand {{ id }} #"


def host(host_id, addresses, role="web", **more):
    return {"id": host_id, "grains": {"role": role}, "mine": {"network.ip_addrs": addresses}, **more}


# Salt sorts addresses, so that of docker0 comes before that of the default route.
DOCKER_HOST = host("web1", ["172.17.0.1", "192.0.2.1"], address="192.0.2.1")
GOOD = [DOCKER_HOST, host("web2", ["fd00::2"]), host("booting", [])]
BAD = [host("odd", [INJECTION]), host("* !x", ["10.6.6.6"], "db"), host("web1: 10.6.6.6", [":"], "db")]


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    with Mine(tmp_path_factory.mktemp("recipes")) as started:
        started.fleet(GOOD, "--ttl", "120s")
        started.fleet(GOOD + BAD, "--ttl", "120s", "--prefix", "bad")
        yield started


@pytest.fixture
def envs(mine, tmp_path):
    """For a sound fleet, one with hosts that publish nonsense, and a Consul that is down."""
    common = {"HOME": tmp_path, "LC_ALL": "C.UTF-8", "ANSIBLE_INVENTORY_UNPARSED_FAILED": "true"}
    others = [{}, {"CONSUL_MINE_PREFIX": "bad"}, {"CONSUL_HTTP_ADDR": f"127.0.0.1:{free_port()}"}]
    return [mine.env(**common, **other) for other in others]


def test_peers_waits_for_real_addresses_and_keeps_its_file(mine, envs, tmp_path):
    script, peers = save_recipe("Wait for a cluster's peers", tmp_path / "peers"), tmp_path / "peers.txt"
    mine.fleet([GOOD[0], GOOD[2]], "--prefix", "late")
    waiting = mine.start(Daemon(["env", "-C", tmp_path, script], script, mine.env(CONSUL_MINE_PREFIX="late")))
    mine.fleet([GOOD[1]], "--prefix", "late")
    wait_for(lambda: not waiting.running, 60)
    assert peers.read_text() == "192.0.2.1\nfd00::2\n"
    assert run(script, env=envs[1], cwd=tmp_path).returncode == 1
    assert peers.read_text() == "192.0.2.1\nfd00::2\n"


def test_a_build_fails_until_every_host_has_published(mine, tmp_path):
    script = save_recipe("Fail a build until every host has published", tmp_path / "gate")
    env = mine.env(CONSUL_MINE_PREFIX="deploy")
    mine.fleet([{**host("web1", []), "mine": {"release": "2"}}, host("db1", [], "db")], "--prefix", "deploy")
    late = mine.agent("web2", env=env, grains={"role": "web"})
    waiting = mine.start(Daemon([script], script, env))

    impatient = run("sh", "-ec", script.read_text().replace("5m", "1s"), env=env)
    assert (impatient.returncode, impatient.stdout) == (1, "")
    assert "1 of 2 matching host(s) lack release: web2" in impatient.stderr
    assert waiting.running

    late.ask("send", "release", '"2"', check=True)
    assert waiting.process.wait(60) == 0
    assert json.loads(waiting.out) == {"web1": "2", "web2": "2"}


def test_ssh_reads_the_config(envs, tmp_path):
    script, config = save_recipe("An SSH config", tmp_path / "ssh"), tmp_path / "fleet.conf"
    for env, code in zip(envs, (0, 0, 3), strict=True):
        assert run(script, env=env, cwd=tmp_path).returncode == code
        assert config.read_text() == "Host web1\n  HostName 192.0.2.1\nHost web2\n  HostName fd00::2\n"
    assert "\nhostname fd00::2\n" in run("ssh", "-G", "-F", config, "web2").stdout


def test_ansible_runs_the_inventory_script(envs, tmp_path):
    script = save_recipe("An Ansible inventory", tmp_path / "inventory")
    listed, failed = (run("ansible-inventory", "-i", script, "--list", env=env) for env in envs[1:])
    inventory = json.loads(listed.stdout)
    assert inventory["_meta"]["hostvars"] == {
        "web1": {"ansible_host": "192.0.2.1"},
        "web2": {"ansible_host": "fd00::2"},
    }
    assert inventory["role_web"]["hosts"] == ["web1", "web2"]
    assert failed.returncode != 0 and "Connection refused" in " ".join(failed.stderr.split())


def test_the_external_program_keeps_to_terraforms_protocol(envs, tmp_path):
    recipe = save_recipe("Terraform and OpenTofu", tmp_path / "main.tf").read_text()
    done = run(*json.loads(re.search(r"program = (.*)", recipe)[1]), env=envs[0], input="{}")
    assert (done.returncode, json.loads(done.stdout)) == (0, {"web1": "192.0.2.1", "web2": "fd00::2"})


@pytest.mark.skipif(not TOFU.exists(), reason="`make test-e2e` installs OpenTofu only where it finds conda")
def test_opentofu_reads_the_external_source(envs, tmp_path):
    save_recipe("Terraform and OpenTofu", tmp_path / "main.tf")
    # With this, it needs no `init`, and so no network.
    provider = next(TOFU.rglob("terraform-provider-external_v*")).parent
    (tmp_path / "tofurc").write_text(
        f'provider_installation {{\n dev_overrides {{\n "hashicorp/external" = "{provider}"\n }}\n}}\n'
    )
    apply = ["env", "TF_CLI_CONFIG_FILE=tofurc", TOFU / "bin/tofu", "apply", "-auto-approve", "-no-color"]
    good, bad, down = (run(*apply, env=env, cwd=tmp_path) for env in envs)
    assert (good.returncode, bad.returncode, down.returncode) == (0, 1, 1), good.stderr
    assert "no address" in bad.stderr and "cannot reach Consul" in down.stderr
    outputs = json.loads((tmp_path / "terraform.tfstate").read_text())["outputs"]
    assert outputs["web_addresses"]["value"] == {"web1": "192.0.2.1", "web2": "fd00::2"}
