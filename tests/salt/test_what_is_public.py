"""What of a minion reaches Consul, and that `mine.get` gives Salt's own value either way."""

import json

import pytest

from harness import wait_for

from .rig import PATIENCE, Named, failure

SECRET = "made-up-and-hidden"


@pytest.fixture(autouse=True)
def cleared(cluster):
    yield
    cluster.use()
    cluster.call("mine.update", clear=True)


def echo(text):
    return {"mine_function": "test.echo", "text": text}


def literal(value):
    """A function whose result is read from YAML, which has types that JSON lacks."""
    return {"mine_function": "slsutil.deserialize", "serializer": "yaml", "stream_or_string": value}


def everything_in_consul(cluster):
    entries = cluster.mine.consul.entries()
    return "\n".join(f"{key} {entry['Value'].decode()}" for key, entry in entries.items())


def test_secrets_stay_with_the_master_and_mine_get_gives_them(cluster):
    values = {
        "swarm_token": SECRET,
        "dsn": f"postgres://app:{SECRET}@db/app",
        "pem": f"-----BEGIN EC PRIVATE KEY-----{SECRET}",
        "own": cluster.consul["token"],
    }
    functions = {name: echo(value) for name, value in values.items()}
    cluster.use("mirror", mine_functions={**functions, "pillar.items": []})
    assert cluster.call("mine.update")
    assert "mine/restricted/pillar.items/web1" in cluster.mine.consul.entries()
    seen = everything_in_consul(cluster) + cluster.agents["web1"].log + "".join(cluster.recorded("arguments"))
    assert SECRET not in seen and cluster.consul["token"] not in seen

    got = cluster.call("consul_mine.get", "web1", ",".join(values), on="web2")
    assert got == {name: {"web1": value} for name, value in values.items()}


@pytest.mark.only_salt("3006")
def test_an_excepted_name_is_published(cluster):
    cluster.use(options={"master_only": "*_token, !csrf_token"}, mine_functions={"csrf_token": echo("open")})
    cluster.call("mine.update")
    assert cluster.mine.get("web1", "csrf_token") == {"web1": "open"}


@pytest.mark.only_salt("3006")
def test_grains_come_back_whole_and_only_listed_ones_are_published(cluster):
    grains = {"alerts": {"SshPasswordFailures": 3}, "shard": 4, "db_pass": SECRET}
    cluster.use(options={"public_grains": ["shard"]}, mine_functions={"grains.item": ["alerts"]})
    # Another process than the daemon, which has these grains only in its config.
    with cluster.minions["web1"].configured(grains=grains):
        assert cluster.minions["web1"].run("salt-call", "mine.update").returncode == 0
        assert cluster.mine.grains("web1", "shard") == {"web1": {"shard": 4}}
        assert SECRET not in everything_in_consul(cluster)
        assert cluster.call("mine.get", "web1", "grains.item") == {"web1": {"alerts": grains["alerts"]}}
    wait_for(lambda: "shard" not in cluster.mine.grains("web1")["web1"], PATIENCE)


def test_values_keep_their_order_and_their_types(cluster):
    functions = {
        "rules": literal("{permit_office: 1, deny_rest: 2}"),
        "ports": literal("{443: https}"),
        "binary": [{"mine_function": "hashutil.base64_b64decode"}, "/w=="],
    }
    cluster.use(mine_functions=functions)
    template = """
        {% set get = salt['mine.get'] %}{% do salt['mine.update']() %}
        {% set got = get('web1', 'rules,ports,binary') %}
        {{ [got.rules.web1 | list, got.ports.web1[443], got.binary.web1.hex()] | json }}
    """
    got = cluster.call("slsutil.renderer", string=json.dumps(template), default_renderer="jinja|json")
    assert got == [["permit_office", "deny_rest"], "https", "ff"]
    assert list(cluster.mine.get("web1", "rules")["web1"]) == ["permit_office", "deny_rest"]
    assert json.loads(cluster.mine.consul.entries()["mine/data/ports/web1"]["Value"]) == {"443": "https"}


@pytest.mark.only_salt("3006")
def test_commands_run_as_in_salt_and_only_when_salt_runs_them(cluster, tmp_path):
    file, runs = tmp_path / "file", tmp_path / "runs"
    functions = {
        "arrow": {"mine_function": "cmd.run", "cmd": f"echo a -> {file}"},
        "state": {"mine_function": "cmd.shell", "cmd": f"echo ran >>{runs}; echo inactive; exit 3"},
    }
    cluster.use(mine_functions=functions)
    # As in Salt, the job takes the command's exit code.
    assert json.loads(cluster.salt("web1", "mine.update").stdout) == {"web1": True}
    assert cluster.agents["web1"].ask("update").returncode == 0
    assert cluster.mine.get("web1", "arrow,state") == {
        "arrow": {"web1": f"a -> {file}"},
        "state": {"web1": "inactive"},
    }
    assert (file.exists(), runs.read_text()) == (False, "ran\n")


@pytest.mark.only_salt("3006")
def test_a_send_over_a_configured_call_lasts_until_the_next_update(cluster):
    cluster.use()
    configured, *_ = cluster.each(
        ("network.ip_addrs",), ("mine.send", "network.ip_addrs", Named(interface="lo", include_loopback=True))
    )
    assert cluster.agents["web1"].ask("update").returncode == 0
    assert "127.0.0.1" in cluster.mine.get("web1", "network.ip_addrs")["web1"]
    cluster.call("mine.update")
    assert cluster.mine.get("web1", "network.ip_addrs") == {"web1": configured}


@pytest.mark.only_salt("3006")
def test_writes_in_stock_mode_do_not_leave_old_values_in_consul(cluster):
    def send(name, text):
        return "mine.send", name, Named(echo(text))

    cluster.use()
    cluster.each(send("changed", "old"), send("gone", "old"))
    cluster.use("stock")
    cluster.each(send("changed", SECRET), send("added", SECRET), ("mine.delete", "gone"))
    cluster.use()
    assert SECRET not in everything_in_consul(cluster)
    got = cluster.call("mine.get", "web1", "changed,added,gone")
    assert got == {"changed": {"web1": SECRET}, "added": {"web1": SECRET}}


@pytest.fixture
def zone(cluster):
    """The file behind a grain of web2, which has the extension's grain module meanwhile."""
    cluster.use()
    assert cluster.call("saltutil.sync_grains", extmod_blacklist="nothing", on="web2") == [
        "grains.consul_mine"
    ]
    yield cluster.minions["web2"].folder / "zone"
    cluster.call("saltutil.sync_grains", on="web2")


@pytest.mark.only_salt("3008")
def test_refreshed_grains_show_with_no_update(cluster, zone):
    for name in ("north", "south"):
        zone.write_text(name)
        cluster.call("saltutil.refresh_grains", on="web2")
        wait_for(lambda name=name: cluster.mine.hosts("-G", f"zone:{name}") == ["web2"], PATIENCE)
    # The running minion's values still count.
    cluster.call("mine.send", "later", **echo("sent"), on="web2")
    assert cluster.mine.get("-G", "zone:south", "later") == {"web2": "sent"}
    cluster.call("mine.delete", "later", on="web2")


@pytest.mark.only_salt("3008")
def test_a_misspelt_option_publishes_nothing(cluster):
    cluster.use(options={"master_onyl": ["closed"]}, mine_functions={"closed": echo(SECRET)})
    assert "the nearest is consul_mine:master_only" in failure(cluster.salt("web1", "mine.update"))
    assert SECRET not in everything_in_consul(cluster)
