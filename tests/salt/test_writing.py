"""What minions publish, and where it goes in each mode."""

import json
import signal

import pytest

from harness.agents import status

from .rig import ADDRESSES, PATIENCE, answer, failure

SECRET = "only-for-web2"


@pytest.fixture
def mine(cluster):
    return cluster.mine


def everything_in(consul):
    return b"".join(entry["Value"] for entry in consul.entries().values()).decode()


def on_master(cluster, host="web1"):
    return answer(cluster.salt_run("cache.mine", host))[host]


def test_update_publishes_config_and_pillar_and_drops_what_has_gone(cluster, mine, tmp_path):
    runs = tmp_path / "runs"
    functions = {
        "counted": {"mine_function": "cmd.run", "cmd": f"echo ran | tee -a {runs}", "python_shell": True},
        "test.echo": ["by position"],
        "loopback": [{"mine_function": "network.ip_addrs"}, "lo", {"include_loopback": True}],
    }
    cluster.use(mine_functions=functions)
    valid, _, loopback = cluster.each(("mine.valid",), ("mine.update",), ("network.ip_addrs", "lo", True))
    assert set(valid) == {*functions, "addresses", "network.ip_addrs"}
    assert mine.get("web1", "counted,test.echo,loopback,addresses") == {
        "counted": {"web1": "ran"},
        "test.echo": {"web1": "by position"},
        "loopback": {"web1": loopback},
        "addresses": {"web1": ADDRESSES["web1"]},
    }
    assert runs.read_text() == "ran\n"
    assert json.loads(cluster.recorded("imports")[-1])["functions"]["loopback"] == {
        "function": "network.ip_addrs",
        "args": ["lo"],
        "kwargs": {"include_loopback": True},
    }
    assert on_master(cluster)["counted"] == "ran"

    cluster.use()
    assert answer(cluster.salt_run("mine.update", "web1", clear=True)) == {"web1": True}
    assert set(on_master(cluster)) == {"addresses", "network.ip_addrs"}
    assert mine.get("web1", "counted") == {}


def test_a_function_dropped_from_pillar_goes_and_a_sent_one_stays(cluster, mine):
    cluster.use(mine_functions={"test.echo": ["for now"]})
    cluster.each(("mine.update",), ("mine.update", False, ["test.true"]))
    assert mine.get("web1", "test.echo") == {"web1": "for now"}
    cluster.use()
    assert cluster.each(
        ("mine.update",),
        ("mine.get", "colour:blue", "test.echo,test.true", "pillar"),
        ("mine.flush",),
        ("mine.get", "web1", "test.true,addresses"),
        ("mine.update",),
    ) == [True, {"test.true": {"web1": True}}, True, {}, True]


def test_send_then_get_needs_no_sleep(cluster, tmp_path):
    cluster.use()
    answer(cluster.apply("send_then_get", out=str(tmp_path)))
    rounds = [{"open": {"web1": n}, "closed": {"web1": n}} for n in range(3)]
    assert json.loads((tmp_path / "seen.json").read_text()) == [*rounds, {}]


@pytest.mark.only_salt("3006")
def test_pillars_public_grains_and_reported_values_survive_a_restart(cluster, mine):
    cluster.use(options={"public_grains": ["rack"]})
    cluster.call("mine.update", on="web2")
    cluster.agents["web2"].stop(signal.SIGTERM)
    cluster.agents["web2"].start().wait_until_published(PATIENCE)
    grains = mine.grains("web2")["web2"]
    assert grains["rack"] == {"row": 7} and "pid" not in grains
    assert mine.get("web2", "addresses") == {"web2": ADDRESSES["web2"]}
    cluster.use()
    cluster.call("mine.update", on="web2")
    assert "rack" not in mine.grains("web2")["web2"]


def test_data_with_allow_tgt_stays_on_the_master(cluster, mine):
    cluster.use(
        mine_functions={"secret": {"mine_function": "test.echo", "text": SECRET, "allow_tgt": "web2"}}
    )
    # Salt's valid strips allow_tgt from the definitions that it is given.
    *_, for_web1 = cluster.each(("mine.valid",), ("mine.update",), ("mine.get", "*", "secret"))
    assert for_web1 == {}
    assert cluster.call("mine.get", "*", "secret", on="web2") == {"web1": SECRET}
    assert "mine/restricted/secret/web1" in mine.consul.entries()
    assert SECRET not in everything_in(mine.consul) + "".join(cluster.recorded("imports"))
    cluster.use()
    cluster.each(("mine.update",), ("mine.delete", "secret"))
    assert "mine/restricted/secret/web1" not in mine.consul.entries()


def test_a_bad_function_fails_only_consul_mine_update_and_the_rest_are_published(cluster, mine):
    functions = {
        "test.exception": ["on purpose"],
        "no.such": [],
        "test.true": [],
    }
    cluster.use(mine_functions=functions)
    assert cluster.call("mine.update") is True
    assert "failing" in status(cluster.agents["web1"])["functions"]["no.such"]
    said = failure(cluster.salt_run("consul_mine.update", "web1"))
    for cause in ("on purpose", "Salt has no function no.such"):
        assert cause in said
    assert mine.get("web1", "test.true") == {"web1": True}
    cluster.use()
    assert cluster.call("mine.update", clear=True) is True


def test_a_broken_pillar_drops_nothing(cluster, mine):
    cluster.use(include=["no_such_sls"])
    before = mine.consul.entries("mine/data/")
    assert "pillar failed to render" in failure(cluster.salt("web1", "consul_mine.update"))
    assert mine.consul.entries("mine/data/") == before


def test_a_broken_pillar_keeps_its_mode_and_rules_until_an_update_mends_it(cluster, tmp_path):
    (tmp_path / "token").write_text(cluster.consul["token"])
    consul = {"url": cluster.consul["url"], "token_file": str(tmp_path / "token")}
    cluster.use(options={"include_down": [{"fun": "consul.only"}]}, consul=consul)
    file, web2 = cluster.folder / "pillar/web1.sls", cluster.agents["web2"]
    sound, ask = file.read_text(), ("mine.get", "*", "consul.only")
    web2.ask("send", "consul.only", "1", check=True)
    web2.ask("drain", check=True)
    try:
        assert cluster.call(*ask) == {"web2": 1}
        file.write_text("{{ raise('Consul is away') }}")
        cluster.call("saltutil.refresh_pillar", wait=True, timeout=PATIENCE)
        assert cluster.each(("config.get", "consul_mine:mode", "lost"), ask) == ["lost", {"web2": 1}]
    finally:
        file.write_text(sound)
        web2.ask("delete", "consul.only")
        web2.ask("undrain")
    assert "pillar failed to render" in failure(cluster.salt("web1", "mine.update"))
    assert cluster.call("mine.update") is True


def test_stock_mode_gives_consul_no_value(cluster):
    cluster.use("stock")
    before = cluster.recorded("imports")
    functions, *_, got = cluster.each(
        ("sys.list_functions", "mine"),
        ("mine.update",),
        ("mine.valid",),
        ("mine.send", "test.echo", "stock"),
        ("mine.get", "web1", "test.echo", "glob", False, None, 1, 60),
    )
    assert got == {"web1": "stock"}
    assert functions == [
        f"mine.{f}" for f in ["delete", "flush", "get", "get_docker", "send", "update", "valid"]
    ]
    assert cluster.each(("mine.get", "*", "addresses", "no_such_type"), ("mine.delete", "test.echo")) == [
        {},
        True,
    ]
    reports = [json.loads(line) for line in cluster.recorded("imports")[len(before) :] if line]
    assert not any("value" in item for report in reports for item in report["functions"].values())
    assert cluster.mine.get("web1", "test.echo") == {}
    cluster.use()
    cluster.call("mine.update")


def test_mirror_mode_writes_to_both_and_reads_the_master(cluster, mine, tmp_path):
    runs = tmp_path / "runs"
    cluster.use("mirror", mine_functions={"cmd.shell": [f"echo ran | tee -a {runs}"]})
    assert cluster.agents["web1"].ask("send", "consul.only", "1").returncode == 0
    assert cluster.each(
        ("mine.update",),
        ("mine.get", "web1", "cmd.shell", "glob", False, None, 1, 60),
        ("mine.get", "web1", "consul.only"),
        ("mine.send", "test.exception"),
        ("mine.delete", "consul.only"),
    ) == [True, {"web1": "ran"}, {}, False, True]
    assert mine.get("web1", "cmd.shell") == {"web1": "ran"}
    assert mine.get("web1", "consul.only") == {}
    assert runs.read_text() == "ran\n"
    cluster.use()
    assert cluster.call("mine.update", clear=True) is True


def test_get_docker_reads_consul(cluster):
    cluster.use()
    port = {"IP": "0.0.0.0", "PrivatePort": 80, "PublicPort": 8080}
    containers = {
        "host": {"interfaces": {"eth0": {"inet": [{"address": "127.0.0.12"}]}}},
        "c1": {"Info": {"Id": "c1"}, "Image": "nginx", "Ports": [port]},
    }
    assert cluster.agents["web2"].ask("send", "docker.ps", json.dumps(containers)).returncode == 0
    assert cluster.call("mine.get_docker") == {"nginx": {"ipv4": {"80": ["127.0.0.12:8080"]}}}
    assert cluster.agents["web2"].ask("delete", "docker.ps").returncode == 0
