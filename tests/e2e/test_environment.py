"""Consul's own variables, token files that misbehave, and failures for programs to read."""

import base64
import json
import os
import shutil

import pytest

from harness import TOOLS, Mine, clean_env, free_port, host, run, wait_for
from harness.consul import management_token_key, unused_ports


def test_a_folder_of_cas_and_a_server_name_with_a_port(tmp_path):
    for words in (["ca", "create"], ["cert", "create", "-server"]):
        assert run(TOOLS / "bin/consul", "tls", *words, cwd=tmp_path).returncode == 0
    for folder in ("cas", "empty"):
        (tmp_path / folder).mkdir()
    shutil.copy(tmp_path / "consul-agent-ca.pem", tmp_path / "cas")
    port, server = free_port(), tmp_path / "dc1-server-consul-0"
    with Mine(
        tmp_path, ports={"https": port}, cert_file=f"{server}.pem", key_file=f"{server}-key.pem"
    ) as mine:

        def hosts(folder, name):
            address = f"https://127.0.0.1:{port}"
            env = mine.env(
                CONSUL_HTTP_ADDR=address, CONSUL_CAPATH=tmp_path / folder, CONSUL_TLS_SERVER_NAME=name
            )
            return mine.query("hosts", "--min-hosts=0", env=env)

        assert hosts("cas", "server.dc1.consul:8501").returncode == 0
        assert hosts("cas", "other.example:8501").returncode == 3
        refused = hosts("empty", "")
        assert (refused.returncode, "no PEM certificate" in refused.stderr) == (2, True)


def test_a_password_is_sent_and_a_namespace_only_from_the_config(mine, relay, tmp_path):
    mine.fleet([host("web1")])
    inherited = {"CONSUL_NAMESPACE": "a", "CONSUL_PARTITION": "b", "CONSUL_HTTP_SSL_VERIFY": "false"}
    env = mine.env(CONSUL_HTTP_ADDR=relay.url, CONSUL_HTTP_AUTH="me:s3cret", **inherited)

    done = mine.query("hosts", env=env)
    assert json.loads(done.stdout) == ["web1"]
    assert [name for name in inherited if f"{name} is ignored" not in done.stderr] == []
    assert {request.headers["authorization"] for request in relay.requests} == {
        "Basic " + base64.b64encode(b"me:s3cret").decode()
    }
    assert not any("x-consul-namespace" in request.headers for request in relay.requests)

    relay.reset()
    (tmp_path / "query.yaml").write_text("consul: {namespace: a, partition: b}")
    done = mine.query("hosts", "--config", tmp_path / "query.yaml", env=env)
    assert "CONSUL_NAMESPACE" not in done.stderr
    assert {request.headers["x-consul-namespace"] for request in relay.requests} == {"a"}
    operations = [op["KV"] for request in relay.requests if request.body for op in json.loads(request.body)]
    assert {(op["Namespace"], op["Partition"]) for op in operations} == {("a", "b")}


def test_a_token_file_with_no_end_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    env = clean_env(CONSUL_HTTP_ADDR=f"127.0.0.1:{free_port()}")
    for file, cause in [("/dev/zero", "limit of 65536 bytes"), (tmp_path / "pipe", "did not end in time")]:
        done = run("consul-mine", "hosts", "--token-file", file, "--timeout=1s", env=env, timeout=30)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_the_last_token_serves_while_its_file_blocks(guarded, tmp_path):
    file = tmp_path / "token"
    file.write_text(guarded.consul.token)
    agent = guarded.agent("web1", env=guarded.env(CONSUL_HTTP_TOKEN="", CONSUL_HTTP_TOKEN_FILE=file))
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "pipe").rename(file)

    assert agent.ask("send", "motd", "1").returncode == 0
    assert guarded.get("*", "motd") == {"web1": 1}
    assert agent.stop() == 0
    assert guarded.hosts() == []


def test_each_failure_is_one_line_of_json_with_its_kind(guarded, tmp_path):
    nowhere = {"CONSUL_HTTP_ADDR": f"127.0.0.1:{free_port()}"}
    for command, change, code, kind in [
        (["consul-mine", "get", "--no-such-flag"], {}, 2, "usage"),
        (["consul-mine", "get", "-C", "a and", "f"], {}, 2, "usage"),
        (["consul-mine", "get", "-C", "a and I@b:c", "f"], {}, 2, "needs_master"),
        (["consul-mine", "get", "*", "f"], {}, 1, "too_few"),
        (["consul-mine", "get", "*", "f"], nowhere, 3, "unavailable"),
        (["consul-mine", "get", "*", "f"], {"CONSUL_HTTP_TOKEN": ""}, 4, "denied"),
        (["consul-mine-agent", "send", "f", "{"], {}, 2, "usage"),
        (["consul-mine-agent", "status", "--state-dir", tmp_path], {}, 3, "unavailable"),
    ]:
        done = run(*command, env=guarded.env(CONSUL_MINE_ERRORS="json", **change))
        (line,) = done.stderr.splitlines()
        failure = json.loads(line)
        assert (done.returncode, failure["kind"], list(failure)) == (code, kind, ["kind", "message"]), command


def test_a_denial_with_no_token_and_a_missing_node_each_name_their_cause(guarded):
    assert "no token is set" in guarded.query("hosts", env=guarded.env(CONSUL_HTTP_TOKEN="")).stderr
    agent = guarded.agent("web1", wait=False, session_node="gone")
    wait_for(lambda: "not in Consul's catalog" in agent.ask("status", "--timeout=1s").stdout, 30)


@pytest.mark.parametrize(
    ("version", "has_grpc_tls", "key"),
    [
        ((1, 7), False, "master"),
        ((1, 13), False, "initial_management"),
        ((1, 21), True, "initial_management"),
    ],
)
def test_the_harness_gives_each_consul_the_keys_that_it_knows(version, has_grpc_tls, key):
    assert ("grpc_tls" in unused_ports(version), management_token_key(version)) == (has_grpc_tls, key)
