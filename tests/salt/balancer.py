"""A real HAProxy on web1, configured by the shipped example, and web servers for it to reach."""

import threading
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import free_port, wait_for

from .rig import ADDRESSES, PATIENCE, Family, answer

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class _SaysItsAddress(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(503 if self.server.broken.exists() else 200)
        self.end_headers()
        self.wfile.write(self.server.server_address[0].encode())

    def log_message(self, *_):
        pass


@contextmanager
def _web_server(address, port, broken):
    with ThreadingHTTPServer((address, port), _SaysItsAddress) as server:
        server.broken = broken
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class Balancer:
    """The web servers always accept connections, so only HAProxy's config can drop one.

    A host's server answers 503 while the file `broken(host)` exists.
    """

    def __init__(self, folder):
        self.folder, self.front, self.back = folder, free_port(), free_port()
        self.config, self.pid = folder / "haproxy.cfg", folder / "pid"
        self.settings = {
            "fun": "addresses",
            "port": self.back,
            "bind": f"127.0.0.1:{self.front}",
            "config": str(self.config),
            "reload": f"[ ! -e {self.pid} ] || {{ kill -USR2 $(cat {self.pid}); echo >>{folder}/reloads; }}",
        }
        (folder / "reloads").touch()

    def broken(self, host):
        return self.folder / f"broken-{host}"

    @contextmanager
    def running(self, cluster):
        """The minions' pillar must have `settings` as consul_mine:haproxy."""
        answer(cluster.apply("consul_mine.examples.haproxy"))
        command = ["haproxy", "-W", "-db", "-p", self.pid, "-f", self.config]
        haproxy = Family(command, self.folder / "haproxy", cluster.env)
        first, second = (_web_server(ip, self.back, self.broken(host)) for host, [ip] in ADDRESSES.items())
        with first, second:
            try:
                haproxy.start()
                self.wait_until_it_serves("web1", "web2")
                yield self
            finally:
                haproxy.kill()

    @property
    def reloads(self):
        return len((self.folder / "reloads").read_text())

    def request(self):
        """The address that answered."""
        return _direct.open(f"http://127.0.0.1:{self.front}", timeout=30).read().decode()

    def wait_until_it_serves(self, *hosts):
        def served():
            try:
                return {self.request() for _ in range(4)} == {ADDRESSES[host][0] for host in hosts}
            except OSError:
                return False

        wait_for(served, PATIENCE, f"HAProxy to serve {hosts}", every=0.5)
