"""Tokens, ACL rules, TLS, and where requests go."""

import json
import signal
from pathlib import Path
from urllib.error import HTTPError

import pytest

from harness import TOOLS, Mine, free_port, host, run, wait_for


def policy(*words):
    done = run(
        "consul-mine-agent",
        "policy",
        *words,
        "--salt-config-dir",
        "/nonexistent",
        "--state-dir",
        "/nonexistent",
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def env_with(mine, rules):
    return mine.env(CONSUL_HTTP_TOKEN=mine.consul.new_token(rules))


def host_env(mine, host_id, *words):
    return env_with(mine, policy("host", "--id", host_id, *words))


def host_agent(mine, host_id, *words, **config):
    return mine.agent(host_id, env=host_env(mine, host_id, *words), **config)


def test_the_reader_and_fleet_rules_suffice_and_no_more(tmp_path):
    with Mine(tmp_path, acl=True, acl_enable_key_list_policy=True) as mine:
        agent = mine.agent("web1", env=env_with(mine, policy("fleet")), grains={"role": "web"})
        reader = env_with(mine, policy("reader"))
        for words in (["get", "-G", "role:web", "test.ping"], ["grains", "*"], ["doctor"]):
            assert mine.query(*words, env=reader).returncode == 0
        watch = mine.watch("*", "release", "--min-hosts", "0", env=reader)
        wait_for(lambda: watch.out)
        agent.ask("send", "release", "1")
        wait_for(lambda: watch.out == '{}\n{"web1":1}\n')
        intruder = mine.agent("web2", wait=False, env=reader)
        wait_for(lambda: intruder.ask("status").returncode == 4)
        assert (agent.stop(), mine.hosts()) == (0, [])


def test_a_hosts_token_cannot_change_hide_or_impersonate_another(guarded):
    host_agent(guarded, "web1", "--grain", "role=web", grains={"role": "web"})
    other = host_agent(guarded, "web", "--grain", "role=web", grains={"role": "web"})
    before = guarded.consul.entries()
    assert not any("unindexed" in key for key in before)
    victim, own = (before[f"mine/hosts/{name}"]["Session"] for name in ["web1", "web"])
    assert guarded.consul.sessions()[victim]["Node"] == "consul-mine.web1"

    management, guarded.consul.token = guarded.consul.token, other.env["CONSUL_HTTP_TOKEN"]
    keys = [key for key in before if key.endswith("/web1")]
    keys += [
        "mine/unindexed/web1",
        "mine/index/role/db/web1",
        "mine/restricted/test.ping/web1",
        "mine/hosts/new",
    ]
    attempts = [
        (method, f"kv/{key}{query}")
        for key in keys
        for method, query in [("PUT", f"?acquire={own}"), ("DELETE", "")]
    ]
    attempts += [("DELETE", "kv/mine/hosts/web?recurse"), ("PUT", f"session/destroy/{victim}")]
    for method, path in attempts:
        with pytest.raises(HTTPError, match="403"):
            guarded.consul.call(method, path, b"")
    with pytest.raises(HTTPError, match="403"):
        guarded.consul.call("PUT", "catalog/deregister", {"Node": "consul-mine.web1"})
    guarded.consul.token = management

    impostor = guarded.agent("web2", wait=False, env=other.env, session_node="consul-mine.web")
    wait_for(lambda: impostor.ask("status").returncode == 4)
    assert guarded.consul.entries() == before


def test_keys_that_a_token_may_not_write_cost_only_themselves(guarded):
    agent = host_agent(
        guarded, "web1", "--grain", "role=web", "--function", "release", grains={"role": "web"}
    )
    agent.configure(grains={"role": "db"})
    agent.signal(signal.SIGHUP)
    wait_for(lambda: guarded.hosts("-G", "role:db") == ["web1"])
    assert guarded.hosts("-G", "role:web") == []
    assert "unindexed" in agent.ask("status").stdout
    assert "1 unindexed host(s): web1" in guarded.query("doctor").stdout

    assert (agent.ask("send", "other", "1").returncode, agent.ask("send", "release", "1").returncode) == (
        4,
        0,
    )
    index = guarded.consul.raft_index()
    assert agent.ask("status").returncode == 4
    assert guarded.consul.raft_index() == index


@pytest.mark.parametrize(
    ("denied", "target"),
    [
        ("", "*"),
        ("data/", "*"),
        ("data/f/", "G@role:web"),
        ("restricted/", "*"),
        ("index/", "not G@role:db"),
        ("index/role/", "G@role:web"),
        ("unindexed/", "G@role:web"),
        ("grains/", "G@id:web1"),
        ("grains/", "G@long:x*"),
    ],
)
def test_a_denied_prefix_exits_4_rather_than_looking_empty(guarded, denied, target):
    guarded.fleet([host("web1", role="web", long="x" * 200)])
    rules = f'key_prefix "" {{ policy = "read" }}\nkey_prefix "mine/{denied}" {{ policy = "deny" }}'
    done = guarded.query("get", "-C", target, "f", "--min-hosts", "0", env=env_with(guarded, rules))
    assert (done.returncode, done.stdout) == (4, "")
    assert f"mine/{denied}" in done.stderr


def test_no_token_and_an_unknown_one_exit_4_and_are_never_shown(guarded):
    token = "5f423562-aca1-53c3-e121-cb0eb2ea1cd3"
    for env in (guarded.env(CONSUL_HTTP_TOKEN=""), guarded.env(CONSUL_HTTP_TOKEN=token)):
        for words in (["hosts"], ["watch", "*", "f"], ["doctor"], ["hosts", "--wait", "1m"]):
            done = guarded.query(*words, env=env)
            assert (done.returncode, token in done.stdout + done.stderr) == (4, False)
    agent = guarded.agent("web1", wait=False, env=env, flags=["--log-level", "trace"])
    wait_for(lambda: agent.ask("status").returncode == 4)
    shown = [
        agent.log,
        agent.ask("status").stdout,
        agent.ask("--help").stdout,
        Path(f"/proc/{agent.process.pid}/cmdline").read_text(),
    ]
    assert token not in "".join(shown)


def test_a_rotated_token_file_is_picked_up(guarded, tmp_path):
    file, old = tmp_path / "token", guarded.consul.new_token(policy("fleet"))
    file.write_text(f"{old}\r\n")
    agent = guarded.agent("web1", env=guarded.env(CONSUL_HTTP_TOKEN="", CONSUL_HTTP_TOKEN_FILE=file))
    file.write_text("")
    assert agent.ask("send", "release", "1").returncode == 0
    file.write_text(guarded.consul.new_token(policy("fleet")))
    (accessor,) = [
        t["AccessorID"]
        for t in guarded.consul.call("GET", "acl/tokens")
        if guarded.consul.call("GET", f"acl/token/{t['AccessorID']}")["SecretID"] == old
    ]
    guarded.consul.call("DELETE", f"acl/token/{accessor}")
    assert agent.ask("send", "release", "2").returncode == 0


def test_tls_with_a_private_ca_and_client_certificates(tmp_path):
    for words in (["ca", "create"], ["cert", "create", "-server"], ["cert", "create", "-cli"]):
        assert run(TOOLS / "bin/consul", "tls", *words, cwd=tmp_path).returncode == 0
    ca, port = str(tmp_path / "consul-agent-ca.pem"), free_port()
    server = {
        "cert_file": f"{tmp_path}/dc1-server-consul-0.pem",
        "key_file": f"{tmp_path}/dc1-server-consul-0-key.pem",
    }
    with Mine(tmp_path, ports={"https": port}, ca_file=ca, verify_incoming_https=True, **server) as mine:
        good = {
            "CONSUL_HTTP_ADDR": f"127.0.0.1:{port}",
            "CONSUL_HTTP_SSL": "true",
            "CONSUL_CACERT": ca,
            "CONSUL_CLIENT_CERT": tmp_path / "dc1-cli-consul-0.pem",
            "CONSUL_CLIENT_KEY": tmp_path / "dc1-cli-consul-0-key.pem",
            "CONSUL_TLS_SERVER_NAME": "server.dc1.consul",
        }
        mine.agent("web1", env=mine.env(**good))
        for change, code, text in [
            ({}, 0, "web1"),
            ({"CONSUL_TLS_SERVER_NAME": ""}, 0, "web1"),
            ({"CONSUL_TLS_SERVER_NAME": "other.example"}, 3, "not valid for name"),
            ({"CONSUL_CACERT": ""}, 3, "UnknownIssuer"),
            ({"CONSUL_CLIENT_CERT": "", "CONSUL_CLIENT_KEY": ""}, 3, "cannot reach Consul"),
            ({"CONSUL_HTTP_SSL": ""}, 3, "Consul"),
            ({"CONSUL_CLIENT_KEY": ""}, 2, "together"),
            ({"CONSUL_CACERT": tmp_path / "nothing.pem"}, 2, "nothing.pem"),
        ]:
            done = mine.query("hosts", env=mine.env(**{**good, **change}))
            assert (done.returncode, text in done.stdout + done.stderr) == (code, True), (change, done.stderr)


def test_a_unix_socket(tmp_path):
    with Mine(tmp_path, addresses={"http": f"127.0.0.1 unix://{tmp_path}/s"}) as mine:
        env = mine.env(CONSUL_HTTP_ADDR=f"unix://{tmp_path}/s")
        mine.agent("web1", env=env)
        assert json.loads(mine.query("hosts", env=env).stdout) == ["web1"]


def test_no_redirect_is_followed_and_no_proxy_sees_loopback(mine, relay):
    proxied = mine.env(
        **dict.fromkeys(["http_proxy", "HTTP_PROXY", "ALL_PROXY"], relay.url), no_proxy="", NO_PROXY=""
    )
    mine.agent("web1", env=proxied)
    assert (
        mine.query("hosts", "--consul-addr", f"localhost:{mine.consul.ports['http']}", env=proxied).returncode
        == 0
    )
    assert relay.requests == []
    relay.interfere = lambda request: (307, {"Location": mine.consul.url + request.path}, b"")
    done = mine.query("hosts", "--consul-addr", relay.url)
    assert (done.returncode, "redirects are not followed" in done.stderr) == (3, True)


def test_keys_that_a_token_may_no_longer_delete_still_go(guarded, tmp_path):
    file = tmp_path / "token"

    def grant(*words):
        file.write_text(guarded.consul.new_token(policy("host", "--id", "web1", *words)))

    grant("--grain", "role=web", "--function", "old")
    agent = guarded.agent("web1", env=guarded.env(CONSUL_HTTP_TOKEN_FILE=file), grains={"role": "web"})
    agent.ask("send", "old", "1")
    grant("--grain", "role=db")
    agent.configure(grains={"role": "db"})
    agent.signal(signal.SIGHUP)
    agent.ask("delete", "old")

    def keys():
        assert guarded.get("*", "test.ping") == {"web1": True}
        return [
            key
            for key in guarded.consul.entries()
            if any(word in key for word in ["index/role", "old", "unindexed"])
        ]

    wait_for(lambda: keys() == ["mine/index/role/db/web1"])
    assert guarded.hosts("--include-down", "-G", "role:web") == []


def test_a_watch_that_may_not_list_says_so_and_still_follows(tmp_path):
    with Mine(tmp_path, acl=True, acl_enable_key_list_policy=True) as mine:
        _, leaving = mine.fleet([host("a")]), mine.fleet([host("b")])
        watch = mine.watch("*", "f", env=env_with(mine, 'key_prefix "mine/" { policy = "read" }'))
        wait_for(lambda: "polled for" in watch.log)
        leaving.stop()
        wait_for(lambda: watch.out.endswith('{"a":true}\n'))
