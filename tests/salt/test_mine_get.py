"""`mine.get` gives Salt's own values for the hosts that a call counts, or it fails."""

import http.client
import json
import re

import pytest

from harness import Mine, Relay, free_port, host, wait_for

from .rig import ADDRESSES, PATIENCE, Named, answer, failure

PEM = "-----BEGIN CERTIFICATE----- of the CA"


def test_globs_with_commas_and_lists_are_as_in_this_salt(cluster):
    questions = [("mine.get", tgt, "addresses") for tgt in ("web[1,2]", "web1,web2", "w*[1,3]*")]
    cluster.use("stock")
    salts = cluster.each(*questions)
    assert salts[0] == (ADDRESSES if cluster.version == "3006" else {})
    cluster.use()
    lists = [("mine.get", tgt, "addresses") for tgt in (["web1", "web2"], ["web?", "db1"])]
    assert cluster.each(*questions, *lists) == [*salts, ADDRESSES, ADDRESSES]


def test_a_pillar_term_does_not_hide_a_host_that_a_grain_finds(cluster):
    cluster.use()
    with cluster.other_hosts(host("ldap1", "found", role="ldap")):
        assert cluster.each(
            ("mine.get", "G@role:ldap or I@role:ldap", "f", "compound"),
            ("mine.get", "G@role:ldap and not I@role:old", "f", "compound"),
        ) == [{"ldap1": "found"}, {}]


def test_values_keep_their_order_and_their_integer_keys(cluster):
    cluster.use()
    template = """
    {%- set value = "{permit_office: 1, deny_rest: 2}" %}
    {%- for name, text in [("order", value), ("ports", "{443: https}")] %}
    {%- do salt["mine.send"](name, "yaml", text, mine_function="slsutil.deserialize") %}
    {%- endfor %}
    {%- set got = salt["mine.get"]("web1", "order,ports") %}
    {%- do salt["mine.delete"]("order") ~ salt["mine.delete"]("ports") %}
    {{ [got.order.web1 | list, got.ports.web1.get(443)] | json }}"""
    got = cluster.call("slsutil.renderer", string=json.dumps(template), default_renderer="jinja|json")
    assert got == [["permit_office", "deny_rest"], "https"]


@pytest.fixture
def gone(cluster):
    """The only host with the role `gone` has been killed."""
    cluster.use(options={"include_down": [{"tgt": "role:gone", "fun": "kept"}]})
    values = {"addresses": "10.0.0.1", "kept": 1, "ca": PEM}
    with cluster.other_hosts({"id": "gone1", "grains": {"role": "gone"}, "mine": values, "state": "down"}):
        yield


def test_when_all_its_hosts_are_gone_a_render_fails_and_names_them(cluster, gone, tmp_path):
    said = failure(cluster.apply("peers", out=str(tmp_path), tgt="G@role:gone"))
    assert "gone1 (down)" in said and not list(tmp_path.iterdir())
    assert "consul-mine forget gone1" in said
    assert cluster.mine.query("forget", "gone1").returncode == 0
    assert cluster.call("mine.get", "role:gone", "addresses", "grain") == {}


def test_certificates_rules_and_min_hosts_let_such_a_call_succeed(cluster, gone):
    assert cluster.each(
        ("mine.get", "role:gone", "ca", "grain"),
        ("mine.get", "G@role:gone", "kept", "compound"),
        ("mine.get", "role:gone", "addresses", "grain", Named(min_hosts=0)),
        ("mine.get", "role:gone", "test.ping", "grain"),
    ) == [{"gone1": PEM}, {"gone1": 1}, {}, {}]


def test_a_mine_with_no_host_fails_the_runner(cluster):
    with cluster.master.configured(consul_mine={"mode": "consul", "prefix": "nobody"}):
        assert "no host at all" in failure(cluster.salt_run("mine.get", "*", "addresses"))


def test_stale_gives_the_last_state_when_consul_has_no_leader(cluster):
    def as_a_follower_with_no_leader(request):
        if "/catalog/datacenters" in request.path:
            return None
        if "stale" not in request.path:
            return 500, {}, b"No cluster leader"
        status, headers, body = forward(request)
        return status, {**headers, "X-Consul-Knownleader": "false", "X-Consul-Lastcontact": "9000"}, body

    def forward(request):
        consul = http.client.HTTPConnection("127.0.0.1", relay.port)
        consul.request(request.method, request.path, request.body, dict(request.headers))
        reply = consul.getresponse()
        body = re.sub(rb'"KnownLeader": ?true', b'"KnownLeader":false', reply.read())
        return reply.status, {k.title(): v for k, v in reply.getheaders() if k.startswith("X-Consul")}, body

    with Relay(cluster.mine.consul) as relay:
        relay.interfere = as_a_follower_with_no_leader
        consul = {**cluster.consul, "url": relay.url}
        with cluster.master.configured(consul=consul, consul_mine={"mode": "consul", "timeout": "3s"}):
            assert "leader" in failure(cluster.salt_run("mine.get", "*", "addresses"))
            done = cluster.salt_run("mine.get", "*", "addresses", stale="5m")
    assert answer(done) == ADDRESSES and "leader" in done.stderr


def test_a_minion_in_another_datacenter_is_never_left_out_in_silence(cluster, tmp_path):
    def line(name):
        return {"id": name, "grains": {}, "mine": {"addresses": ADDRESSES.get(name)}}

    wan = free_port()
    joining = {"ports": {"serf_wan": free_port()}, "retry_join_wan": [f"127.0.0.1:{wan}"]}
    with (
        Mine(tmp_path / "east", datacenter="east", ports={"serf_wan": wan}) as east,
        Mine(tmp_path / "west", datacenter="west", **joining) as west,
    ):
        east.fleet([line("web1")], "--ttl", "10m")
        west.fleet([line("web2"), line("of-another-master")], "--ttl", "10m")
        wait_for(lambda: east.query("hosts", "--datacenter", "west").returncode == 0, PATIENCE)
        cluster.use(consul={"url": east.consul.url})
        try:
            said = failure(cluster.salt("web1", "mine.get", "*", "addresses"))
            got = cluster.each(
                ("mine.get", "not web2", "addresses", "compound"),
                ("mine.get", "web*", "addresses", Named(datacenter="all")),
            )
        finally:
            cluster.use()
    assert "web2 matches" in said and "consul_mine:datacenter" in said
    assert got == [{"web1": ADDRESSES["web1"]}, ADDRESSES]
