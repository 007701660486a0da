"""The recipes of docs/asking.md, run as they are written."""

import json
import re

from harness import ROOT, Daemon, host, wait_for
from harness.watching import ChangingFleet, lines

HAPROXY, PROMETHEUS = re.findall(
    r"^```sh\n(.*?)^```", (ROOT / "docs/asking.md").read_text().split("## Recipes")[1], re.M | re.S
)[:2]


def start(mine, recipe):
    mine.start(Daemon(["sh", "-c", f"cd {mine.folder} && exec {recipe}"], mine.folder / "recipe", mine.env()))


def server(name, *addresses, **fields):
    return {**host(name, role="web"), "mine": {"network.ip_addrs": addresses}, **fields}


def test_the_haproxy_recipe_writes_only_addresses_and_none_once_all_hosts_are_drained(mine, tmp_path):
    (tmp_path / "check-and-reload").write_text(
        "#!/bin/sh\n(echo listen web; echo bind 127.0.0.1:1; cat web.cfg) > all.cfg\n"
        "/usr/sbin/haproxy -c -f all.cfg && cp web.cfg copy && mv copy reloaded\n"
    )
    (tmp_path / "check-and-reload").chmod(0o755)
    bad = [
        "x 203.0.113.9:22 weight 256 #",
        "127.0.0.3 backup",
        "127.0.0.4\nbackend x",
        "999.0.0.1",
        "127.0.0.1",
    ]
    servers = [server("web1", "127.0.0.1"), server("web2", "172.17.0.1", "127.0.0.2", address="127.0.0.2")]
    servers += [server(f"odd{number}", text) for number, text in enumerate(bad)]
    fleet = ChangingFleet(mine, servers)
    start(mine, HAPROXY)
    wait_for((tmp_path / "reloaded").exists, 30)
    assert lines(tmp_path / "web.cfg") == [f"  server 127.0.0.{n} 127.0.0.{n}:80 check" for n in (1, 2)]
    fleet.change(*({**line, "state": "drained"} for line in servers))
    wait_for(lambda: (tmp_path / "reloaded").exists() and not lines(tmp_path / "reloaded"), 30)


def test_the_prometheus_recipe_keeps_a_dead_host(mine, tmp_path):
    def targets():
        return [group["targets"] for line in lines(tmp_path / "targets.json") for group in json.loads(line)]

    fleet = ChangingFleet(mine, [server(f"web{n}", f"127.0.0.{n}") for n in (1, 2)], "--remember")
    start(mine, PROMETHEUS)
    wait_for(targets)
    fleet.change(server("web2", "127.0.0.2", state="down"), server("web3", "127.0.0.3"))
    wait_for(lambda: ["127.0.0.3:9100"] in targets())
    assert targets() == [[f"127.0.0.{n}:9100"] for n in (1, 2, 3)]
    assert mine.query("evict", "web1", "web2", "web3").returncode == 0
    wait_for(lambda: lines(tmp_path / "targets.json") == ["[]"], 30)
