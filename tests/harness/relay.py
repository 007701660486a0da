"""An HTTP relay in front of a real Consul, to count requests and to answer some of them wrongly."""

import http.client
import threading
import time
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    time: float
    method: str
    path: str
    body: bytes
    headers: Message


class Relay(ThreadingHTTPServer):
    """Set `interfere` to a function from a request to (status, headers, body), or to None to let it pass."""

    request_queue_size = 256

    def __init__(self, consul):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port, self.url = consul.ports["http"], f"http://127.0.0.1:{self.server_port}"
        self.requests, self.reply_bytes = [], 0
        self.interfere = lambda request: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def reset(self):
        self.requests, self.reply_bytes = [], 0

    def forward(self, request):
        consul = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        consul.request(request.method, request.path, request.body, dict(request.headers))
        reply = consul.getresponse()
        headers = {name: value for name, value in reply.getheaders() if name.lower().startswith("x-consul")}
        return reply.status, headers, reply.read()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(time.monotonic(), self.command, self.path, body, self.headers)
        self.server.requests.append(request)
        with suppress(OSError):
            status, headers, content = self.server.interfere(request) or self.server.forward(request)
            self.server.reply_bytes += len(content)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(content)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)
            return
        self.close_connection = True

    do_DELETE = do_GET = do_PUT = relay

    def log_message(self, *_):
        pass
