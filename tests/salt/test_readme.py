"""The README's template for `mine.get`. That for `consul.get` is in test_plain_consul_get.py."""

import json
import re

import pytest

from harness import ROOT, host


def web(name, *addresses, **fields):
    return {**host(name, role="web"), "mine": {"network.ip_addrs": addresses}, **fields}


@pytest.mark.only_salt("3008")
def test_the_template_gives_each_hosts_real_address(cluster):
    section = (ROOT / "README.md").read_text().split("\n## In Salt\n")[1]
    template = re.search(r"```jinja\n(.*?)```", section, re.S)[1]
    hosts = [web("docker", "172.17.0.1", "192.0.2.7", address="192.0.2.7"), web("no-route", "192.0.2.8")]
    fleet = cluster.mine.fleet(hosts, "--prefix", "readme")
    cluster.use(options={"prefix": "readme"})
    try:
        rendered = cluster.call("slsutil.renderer", string=json.dumps(template), default_renderer="jinja")
    finally:
        fleet.stop()
        cluster.use()
    assert rendered.strip().splitlines() == [
        "server docker 192.0.2.7:80 check",
        "server no-route 192.0.2.8:80 check",
    ]
