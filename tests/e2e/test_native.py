"""Native functions and grains against real Salt, and the salt-call fallback.

Salt is slow to start, so one salt-call runs a whole `mine_functions` section, and the agent is given the same
section in agent.yaml.
"""

import json
import os

import pytest

from harness.process import BIN, ROOT, TOOLS, clean_env, run

SALT_CALL = TOOLS / "salt3008" / "bin" / "salt-call"

# For Salt's `py` renderer. `mine.update` would do, but it cannot pass an optional argument by position.
WHOLE_MINE = """#!py
from salt.utils.mine import parse_function_definition

def run():
    entries = {name: parse_function_definition(entry) for name, entry in __opts__["mine_functions"].items()}
    return {name: __salt__[fun or name](*args, **kwargs) for name, (fun, args, kwargs, _) in entries.items()}
"""

GRAINS = """
    id host fqdn domain localhost nodename kernel kernelrelease kernelversion os os_family osarch oscodename
    osfinger osfullname osmajorrelease osrelease osrelease_info cpuarch num_cpus mem_total swap_total virtual
    machine_id ipv4 ipv6 ip_interfaces ip4_interfaces ip6_interfaces hwaddr_interfaces
""".split()  # noqa: SIM905
NETWORK_GRAINS = GRAINS[-6:]

STATIC_GRAINS = {
    "roles": ["web", "cache"],
    "cloud": {"zone": "ams-1", "ports": {"80": "http"}},
    "disks_by_use": [{"data": "sdb"}, {"logs": "sdc"}],
    "nothing": None,
}

# A network with every kind of address, and a host name that only /etc/hosts can complete.
NAMESPACE = """
    set -e
    hostname web1
    mount --bind "$1" /etc/hosts
    shift
    ip link set lo up
    ip link add eth0 address 02:00:00:00:00:01 type veth peer name eth1 address 02:00:00:00:00:02
    ip link add br0 address 02:00:00:00:00:03 type bridge
    ip link set eth0 up
    ip addr add 10.1.0.20/24 brd + dev eth0
    ip addr add 10.1.0.3/24 dev eth0
    ip addr add 192.168.7.1/30 dev eth0 label eth0:vip
    ip addr add 100.64.0.1/10 dev eth1
    ip addr add 9.9.9.9/32 dev eth1
    ip addr add 172.16.0.1 peer 172.16.9.0/24 dev eth1
    ip addr add 198.18.0.1/32 dev lo
    ip addr add fd00::10/64 dev eth0 nodad
    ip addr add fd00::9/64 dev eth0 nodad
    ip addr add fe80::1/64 dev eth1 nodad
    exec "$@"
"""


def call(function, *args, **kwargs):
    return [{"mine_function": function, **kwargs}, *args]


NETWORK_CALLS = [
    call("network.ip_addrs"),
    call("network.ipaddrs", "eth0"),
    call("network.ip_addrs", "lo", True),
    call("network.ip_addrs", interface="eth*"),
    call("network.ip_addrs", interface="lo, eth1"),
    call("network.ip_addrs", interface=["lo", "eth0"], include_loopback=True),
    call("network.ip_addrs", interface="absent0"),
    call("network.ip_addrs", cidr="10.0.0.0/8"),
    call("network.ip_addrs", cidr="10.1.0.0/255.255.255.240"),
    call("network.ip_addrs", cidr="9.9.9.9", type="private"),
    call("network.ip_addrs", type="private"),
    call("network.ip_addrs", type="public"),
    call("network.ip_addrs6"),
    call("network.ip_addrs6", include_loopback=True),
    call("network.ipaddrs6", "eth0"),
    call("network.ip_addrs6", cidr="fd00::/8"),
    call("network.ip_addrs6", cidr="10.0.0.0/8"),
    call("network.interfaces"),
    call("network.interface_ip", "eth0"),
    call("network.interface_ip", iface="br0"),
    call("network.get_hostname"),
    call("network.get_fqdn"),
    call("grains.item", "id", "host", "fqdn", "domain", "localhost", "nodename", *NETWORK_GRAINS),
]


def host_calls(files):
    return [
        call("test.ping"),
        call("network.get_hostname"),
        call("network.get_fqdn"),
        call("network.interface_ip", "lo"),
        call("grains.get", "roles"),
        call("grains.get", "roles:-1"),
        call("grains.get", "roles:2", "none"),
        call("grains.get", "roles:0:0"),
        call("grains.get", "cloud:ports:80"),
        call("grains.get", "disks_by_use:logs"),
        call("grains.get", "nothing", default=1),
        call("grains.get", key="absent", default=None),
        call("grains.fetch", "cloud|zone", delimiter="|"),
        call("grains.item", "os", "cloud:zone", "absent"),
        call("grains.item", "cloud/zone", "absent", default=0, delimiter="/"),
        call("ssh.host_keys", str(files), private=False),
        call("ssh.host_keys", keydir=str(files), private=False, certs=False),
        call("file.read", str(files / "text")),
        call("file.read", path=str(files / "empty")),
        call("cmd.run", "echo 'a  b' c"),
        call("cmd.run", "echo $HOME | cat", python_shell=False),
        call("cmd.run", "echo out; echo err >&2", python_shell=True),
        call("cmd.run", "echo out; echo err >&2", python_shell=True, redirect_stderr=False),
        call("cmd.run", "echo $0", python_shell=True, shell="/bin/bash"),
        call("cmd.run", cmd=["printf", "%s|", "a b", "c"]),
        call("cmd.run", "pwd"),
        call("cmd.run", "pwd", str(files)),
        call("cmd.run", "cat", stdin="one\\ntwo"),
        call("cmd.run", "echo ' x '", rstrip=False),
        call("cmd.run", "printenv A B LC_TIME", env={"A": 1, "B": "é"}),
        call("cmd.run", "printenv A", env=[{"A": True}]),
        call("cmd.run", "/usr/bin/printenv HOME", clean_env=True, ignore_retcode=True),
        call("cmd.run", "printenv PATH", prepend_path="/opt/first", env={"PATH": "/usr/bin"}),
        call("cmd.run", "sh -c 'echo three; exit 3'", success_retcodes=[3]),
        call("cmd.run", "echo hidden", hide_output=True, timeout=30),
        call("cmd.run", r"printf 'caf\351'"),
    ]


class Minion:
    """A masterless minion's config folder, and both programs pointed at it."""

    def __init__(self, folder, wrapper=(), **options):
        self.folder, self.wrapper = folder / "salt", wrapper
        self.folder.mkdir()
        base = {"root_dir": str(folder / "root"), "file_client": "local", "enable_fqdns_grains": False}
        (self.folder / "minion").write_text(json.dumps({**base, **options}, ensure_ascii=False))
        self.config = folder / "agent.yaml"
        self.given = options

    def salt(self, *words):
        done = run(*self.wrapper, SALT_CALL, "--local", "-c", self.folder, "--out", "json", *words)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["local"]

    def salt_mine(self):
        (self.folder / "mine.sls").write_text(WHOLE_MINE)
        return self.salt("slsutil.renderer", self.folder / "mine.sls")

    def check(self, salt_call=None, env=None):
        """With no `salt_call`, the agent has no Salt to ask."""
        salt = {
            "salt_config_dir": salt_call and str(self.folder),
            "salt_call": str(salt_call or "/nonexistent"),
        }
        self.config.write_text(json.dumps({**self.given, **salt, "timeout": "2m"}, ensure_ascii=False))
        places = ["--config", self.config, "--state-dir", self.config.with_name("state")]
        return run(*self.wrapper, BIN / "consul-mine-agent", "check", *places, env=env)

    def agent(self, **options):
        done = self.check(**options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


def numbered(calls):
    return {f"call{number}": entry for number, entry in enumerate(calls)}


def assert_same(calls, ours, salts):
    for name, entry in numbered(calls).items():
        # As JSON, so that 1 is not true.
        assert json.dumps(ours[name], sort_keys=True) == json.dumps(salts[name], sort_keys=True), entry


def test_functions_and_grains_of_this_host(tmp_path):
    files = tmp_path / "files"
    files.mkdir()
    (files / "text").write_bytes("Zürich\r\nline two\n\n".encode())
    (files / "empty").touch()
    for name in ("rsa_key", "rsa_key.pub", "rsa_key-cert.pub", "ed25519_key.pub"):
        (files / f"ssh_host_{name}").write_text(f"{name} AAAA\n")
    calls = host_calls(files)
    moving = {"disk.usage": [], "status.loadavg": [], "grains.items": []}
    minion = Minion(tmp_path, grains=STATIC_GRAINS, mine_functions={**numbered(calls), **moving})

    salts, checked = minion.salt_mine(), minion.agent()
    ours = checked["mine"]
    assert_same(calls, ours, salts)

    # Other tests add and remove interfaces and mounts, so the network has a test of its own.
    expected = {name: value for name, value in salts["grains.items"].items() if name in GRAINS}
    assert ours["grains.items"] == checked["grains"]
    assert set(checked["grains"]) == {*expected, *STATIC_GRAINS}
    for name in set(expected) - set(NETWORK_GRAINS):
        assert checked["grains"][name] == expected[name], name

    assert ours["status.loadavg"].keys() == salts["status.loadavg"].keys()
    assert ours["status.loadavg"]["15-min"] == pytest.approx(salts["status.loadavg"]["15-min"], abs=1)
    our_root, salts_root = ours["disk.usage"]["/"], salts["disk.usage"]["/"]
    assert our_root.keys() == salts_root.keys()
    assert all(our_root[key] == salts_root[key] for key in ("filesystem", "1K-blocks"))


def test_network_and_disks_in_a_namespace(tmp_path):
    hosts, disk, bound = tmp_path / "hosts", tmp_path / "disk", tmp_path / "bound"
    hosts.write_text("127.0.0.1 localhost\n127.0.1.1 Web1.example.com web1\n")
    disk.mkdir()
    bound.mkdir()
    mounts = f"""
        mount -t tmpfs -o size=3m scratch {disk}
        head -c 1000000 /dev/zero > {disk}/file
        mount --bind {disk} {bound}
    """
    unshare = ["unshare", "--map-root-user", "--net", "--uts", "--mount"]
    wrapper = [*unshare, "sh", "-ec", f"PATH=$PATH:/usr/sbin:/sbin\n{mounts}{NAMESPACE}", "sh", hosts]
    minion = Minion(tmp_path, wrapper, mine_functions={**numbered(NETWORK_CALLS), "disk.usage": []})

    ours, salts = minion.agent()["mine"], minion.salt_mine()
    assert_same(NETWORK_CALLS, ours, salts)
    assert ours["call0"][:3] == ["9.9.9.9", "10.1.0.3", "10.1.0.20"]

    def own_mounts(mine):
        return {point: row for point, row in mine["disk.usage"].items() if point.startswith(str(tmp_path))}

    assert own_mounts(ours) == own_mounts(salts)
    assert list(own_mounts(ours)) == [str(disk)]


def test_the_os_samples_hold_salts_answers():
    samples = (ROOT / "tests" / "cases" / "os-release.jsonl").read_text()
    done = run(SALT_CALL.with_name("python"), ROOT / "tests" / "tools" / "os_grains.py", input=samples)
    assert done.returncode == 0, done.stderr
    assert list(map(json.loads, done.stdout.splitlines())) == list(map(json.loads, samples.splitlines()))


@pytest.mark.parametrize("salt", ["salt3006", "salt3008"])
def test_arguments_keep_their_types_through_salt_call(tmp_path, salt):
    args = [
        "007",
        "yes",
        "",
        "a #b",
        "--help",
        "None",
        "x: y",
        'é😀\n\t"\\',
        -5,
        1.5e20,
        True,
        None,
        [1, "1"],
    ]
    kwargs = {"text": "a=b", "number": 2**40, "nested": {"on": ["off", {}]}}
    minion = Minion(tmp_path, mine_functions={"echo": call("test.arg_clean", *args, **kwargs)})
    assert minion.agent(salt_call=TOOLS / salt / "bin" / "salt-call")["mine"] == {
        "echo": {"args": args, "kwargs": kwargs}
    }


def test_salt_calls_failures_are_never_values(tmp_path):
    functions = {
        "with_umask": call("cmd.run", "umask", umask=27),
        "some_grains": call("grains.item", "db", sanitize=True),
        "exits": call("cmd.run_stdout", "echo partial; exit 3"),
        "test.pin": [],
        "test.echo": {"txet": "typo"},
    }
    minion = Minion(tmp_path, mine_functions=functions, grains={"db": {"password": "hunter2", "user": "app"}})
    done = minion.check(salt_call=SALT_CALL)
    mine = json.loads(done.stdout)["mine"]
    assert done.returncode == 1
    assert set(mine) == {"with_umask", "some_grains"}
    assert mine["with_umask"] == "0027"
    assert mine["some_grains"]["db"] == {"user": "app"}
    for cause in ("exited with code 1: partial", "'test.pin' is not available", "txet"):
        assert cause in done.stderr


def test_a_private_key_is_never_opened(tmp_path):
    # Opening a FIFO would block until the time limit.
    os.mkfifo(tmp_path / "ssh_host_rsa_key")
    (tmp_path / "ssh_host_rsa_key.pub").write_text("ssh-rsa AAAA\n")
    minion = Minion(tmp_path, mine_functions={"ssh.host_keys": {"keydir": str(tmp_path), "private": True}})
    assert minion.agent()["mine"] == {"ssh.host_keys": {"rsa.pub": "ssh-rsa AAAA"}}


def test_a_command_has_a_shell_but_not_the_agents_private_variables(tmp_path):
    (tmp_path / "token").write_text("abc")
    private = {"CONSUL_HTTP_TOKEN": "abc", "CONSUL_HTTP_TOKEN_FILE": tmp_path / "token", "WATCHDOG_USEC": 1}
    env = clean_env(**private, NOTIFY_SOCKET=tmp_path / "notify", KEPT=1, SHELL="/usr/sbin/nologin")
    minion = Minion(tmp_path, mine_functions={"cmd.run": ["env | cut -d= -f1"]})
    names = minion.agent(env=env)["mine"]["cmd.run"].split()
    assert "KEPT" in names
    assert not {*private, "NOTIFY_SOCKET"} & set(names)
