"""The fault that the product removes, and the loop that acts on it."""

import json
import threading
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness import free_port, run, wait_for

from .rig import ADDRESSES, PATIENCE, Family, answer

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class SaysItsAddress(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.server_address[0].encode())

    def log_message(self, *_):
        pass


@contextmanager
def web_server(address, port):
    with HTTPServer((address, port), SaysItsAddress) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def served_by(port):
    try:
        return {_direct.open(f"http://127.0.0.1:{port}", timeout=30).read().decode() for _ in range(4)}
    except OSError:
        return None


@pytest.fixture
def web2_comes_back(cluster):
    yield
    if not cluster.agents["web2"].running:
        cluster.agents["web2"].start().wait_until_published(PATIENCE)
    if not cluster.daemons["web2"].running:
        cluster.start_minions("web2")
    cluster.use()
    cluster.everywhere("mine.update", clear=True)


@pytest.fixture
def balancer(cluster, tmp_path):
    """HAProxy on web1, before two web servers that stay up, so that only its config can drop one."""
    front, back, config, pid = free_port(), free_port(), tmp_path / "haproxy.cfg", tmp_path / "pid"
    settings = {"fun": "addresses", "port": back, "bind": f"127.0.0.1:{front}", "config": str(config)}
    cluster.use(options={"haproxy": {**settings, "reload": f"[ ! -e {pid} ] || kill -USR2 $(cat {pid})"}})
    answer(cluster.apply("consul_mine.examples.haproxy"))
    haproxy = Family(["haproxy", "-W", "-db", "-p", pid, "-f", config], tmp_path / "haproxy", cluster.env)
    with web_server("127.0.0.11", back), web_server("127.0.0.12", back):
        try:
            haproxy.start()
            cluster.call("grains.setval", "role", ["web", "lb"])
            wait_for(lambda: cluster.answers_ping("-G", "role:lb"), PATIENCE)
            yield config, front
        finally:
            cluster.call("grains.setval", "role", ["web"])
            haproxy.kill()


def test_a_killed_host(cluster, web2_comes_back, balancer, tmp_path):
    config, front = balancer
    assert "server web2 127.0.0.12:" in config.read_text()
    wait_for(lambda: served_by(front) == {"127.0.0.11", "127.0.0.12"}, PATIENCE)
    cluster.call("mine.send", "secret", "of web2", mine_function="test.echo", allow_tgt="web1", on="web2")

    seen = len(cluster.events())
    cluster.daemons["web2"].kill()
    cluster.agents["web2"].kill()

    # Nobody runs a state: the engine, the shipped reactor and the shipped example do it all.
    wait_for(lambda: served_by(front) == {"127.0.0.11"}, PATIENCE, "HAProxy to drop web2", every=0.5)
    assert "web2" not in config.read_text()
    assert run("haproxy", "-c", "-f", config, env=cluster.env).returncode == 0
    event = cluster.next_event(seen, left=["web2"])
    assert event["tag"] == "consul_mine/watch/web"
    assert (event["joined"], event["changed"], event["hosts"]) == ([], [], ["web1"])
    assert event["asked"] == {"web1": ADDRESSES["web1"]}

    through_the_master = [("mine.get", "colour:green", "addresses", "pillar"), ("mine.get", "*", "secret")]
    assert cluster.each(*through_the_master) == [{}, {}]
    answer(cluster.apply("peers", out=str(tmp_path)))
    assert json.loads((tmp_path / "sls.json").read_text()) == {"web1": ADDRESSES["web1"]}
    with cluster.master.configured(timeout=2):
        assert answer(cluster.salt_run("consul_mine.compare"))["dead_hosts"] == ["web2"]

    cluster.call("grains.setval", "role", ["web"])
    cluster.use("stock")
    answer(cluster.apply("peers", out=str(tmp_path)))
    assert json.loads((tmp_path / "sls.json").read_text()) == ADDRESSES
    assert cluster.each(*through_the_master) == [{"web2": ADDRESSES["web2"]}, {"web2": "of web2"}]

    # The host comes back. A minion that starts runs its engines, and mine.update.
    cluster.use(mine_functions={"test.echo": ["at start"]})
    cluster.agents["web2"].start().wait_until_published(PATIENCE)
    engine = {"consul_mine": {"watches": {"on_minion": {"tgt": "web1", "fun": "addresses"}}}}
    with cluster.minions["web2"].configured(engines=[engine]):
        cluster.start_minions("web2")
    assert cluster.next_event(seen, tag="consul_mine/watch/on_minion")["data"]["joined"] == ["web1"]
    wait_for(lambda: cluster.mine.get("web2", "test.echo") == {"web2": "at start"}, PATIENCE, every=0.5)
