"""Set-ups that `consul kv` takes. Each works, or the message names the file, the cause and the mend."""

import os
import re
import socket
import ssl
import threading
from contextlib import contextmanager, suppress

import pytest

from harness import BIN, ROOT, Mine, clean_env, free_port, run
from harness.consul import CONSUL

NAMES = "subjectAltName=DNS:server.dc1.consul,IP:127.0.0.1"
LEAF = ["-addext", NAMES, "-addext", "basicConstraints=critical,CA:FALSE"]


class Authority:
    """Makes NAME.pem and NAME.key in its folder. `ca.pem` signs them."""

    def __init__(self, folder):
        self.folder = folder
        self.self_signed("ca")

    def self_signed(self, name, *options, curve="P-256"):
        self._request(name, curve, "-x509", "-out", f"{name}.pem", *options)
        return self.files(name)

    def issue(self, name, curve="P-256", ca="ca"):
        return self.self_signed(name, *LEAF, "-CA", f"{ca}.pem", "-CAkey", f"{ca}.key", curve=curve)

    def issue_v1(self, name):
        self._request(name, "P-256", "-out", "request")
        options = ["-x509v1"] if "-x509v1" in run("openssl", "req", "-help").stderr else []
        if options:
            return self.self_signed(name, *options, "-CA", "ca.pem", "-CAkey", "ca.key")
        self._openssl(
            "x509", "-req", "-in", "request", "-CA", "ca.pem", "-CAkey", "ca.key", "-out", f"{name}.pem"
        )
        return self.files(name)

    def files(self, name):
        return str(self.folder / f"{name}.pem"), str(self.folder / f"{name}.key")

    def _request(self, name, curve, *options):
        key = ["-newkey", "ec", "-pkeyopt", f"ec_paramgen_curve:{curve}", "-nodes", "-keyout", f"{name}.key"]
        self._openssl("req", *key, "-subj", f"/CN={name}", *options)

    def _openssl(self, *words):
        done = run("openssl", *words, cwd=self.folder)
        assert done.returncode == 0, done.stderr


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@contextmanager
def consul_with(folder, server, ca, **config):
    """Yields a function that asks with both programs, and gives our result once `consul kv` has succeeded."""
    port = free_port()
    with Mine(folder, ports={"https": port}, cert_file=server[0], key_file=server[1], **config) as mine:

        def ask(cert="", key="", consul_takes_it=True):
            tls = {"CONSUL_CACERT": ca, "CONSUL_CLIENT_CERT": cert, "CONSUL_CLIENT_KEY": key}
            env = mine.env(CONSUL_HTTP_ADDR=f"https://127.0.0.1:{port}", **tls)
            theirs = run(CONSUL, "kv", "get", "-recurse", env=env)
            assert (theirs.returncode == 0) == consul_takes_it, theirs.stderr
            return mine.query("hosts", "--min-hosts=0", env=env)

        yield ask


def assert_says(done, code, *words):
    assert (done.returncode, [word for word in words if word not in done.stderr]) == (code, []), done.stderr


def test_client_certificates(authority, tmp_path):
    ca = authority.files("ca")[0]
    with consul_with(tmp_path, authority.issue("server"), ca, ca_file=ca, verify_incoming_https=True) as ask:
        old = authority.issue_v1("old")
        assert "Version: 1 " in run("openssl", "x509", "-text", "-in", old[0]).stdout
        assert_says(ask(*old), 0)
        assert_says(ask(*authority.issue("p384", "P-384")), 0)
        large = authority.issue("large", "P-521")
        assert_says(ask(*large), 2, large[1], "P-521", "P-256")
        other = authority.issue("other")
        assert_says(ask(old[0], other[1], consul_takes_it=False), 2, other[1], old[0], "not the key")


@pytest.mark.parametrize("kind", ["its own CA", "self-signed, no CA", "P-521", "P-521 CA"])
def test_server_certificates(authority, tmp_path, kind):
    ca = authority.files("ca")[0]
    if kind == "its own CA":
        ca, _ = server = authority.self_signed("server", "-addext", NAMES)
        expected = [3, ca, "cert_file is a CA certificate", "CA:FALSE"]
    elif kind == "self-signed, no CA":
        ca, _ = server = authority.self_signed("server", *LEAF)
        expected = [0]
    elif kind == "P-521":
        server, expected = authority.issue("server", "P-521"), [3, "key_file", "P-521", "P-256"]
    else:
        ca, _ = authority.self_signed("large", curve="P-521")
        server, expected = authority.issue("server", ca="large"), [3, ca, "P-521", "P-256"]
    with consul_with(tmp_path, server, ca) as ask:
        assert_says(ask(), *expected)


def test_the_server_name_is_sent_when_the_address_is_a_number(authority):
    context, names = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    context.load_cert_chain(*authority.issue("server"))
    context.sni_callback = lambda _, name, __: names.append(name)

    def shake_hands():
        with suppress(OSError):
            while True:
                with context.wrap_socket(listener.accept()[0], server_side=True) as connection:
                    connection.recv(65536)
                    connection.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=shake_hands, daemon=True).start()
        env = clean_env(
            CONSUL_HTTP_ADDR=f"https://127.0.0.1:{listener.getsockname()[1]}",
            CONSUL_CACERT=authority.files("ca")[0],
            CONSUL_TLS_SERVER_NAME="server.dc1.consul",
        )
        run("consul-mine", "hosts", "--timeout=5s", env=env)
        listener.shutdown(socket.SHUT_RDWR)
    assert set(names) == {"server.dc1.consul"}


@pytest.mark.skipif(os.geteuid() != 0, reason="the unit runs as root")
def test_the_keepers_unit_may_connect_to_a_socket_of_consuls_own_user(tmp_path):
    unit = (ROOT / "packaging/consul-mine-keeper.service").read_text()
    (granted,) = re.findall(r"^CapabilityBoundingSet=CAP_(\w+)$", unit, re.MULTILINE)
    sockets = {"user": "65534", "group": "65534", "mode": "0660"}
    with Mine(tmp_path, addresses={"http": f"127.0.0.1 unix://{tmp_path}/s"}, unix_sockets=sockets) as mine:

        def ask(capabilities):
            command = ["setpriv", f"--bounding-set={capabilities}", "--inh-caps=-all", BIN / "consul-mine"]
            env = mine.env(CONSUL_HTTP_ADDR=f"unix://{tmp_path}/s")
            return run(*command, "hosts", "--min-hosts=0", env=env).returncode

        assert (ask("-all"), ask(f"-all,+{granted.lower()}")) == (3, 0)
