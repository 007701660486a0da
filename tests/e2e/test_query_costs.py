"""A query costs about what it returns, counted at a relay. One fleet serves all the cases."""

import random

import pytest

from harness import BIN, Mine, Relay, host, run

HOSTS = 1500
VALUE = "x" * 500


def fleet():
    """Ids say nothing of grains. One host in twenty is down, and 120 that are up have the role `cache`."""
    rng = random.Random(1)
    for n in range(HOSTS):
        line = host(f"i-0{rng.getrandbits(32):08x}", VALUE, rack=n % 5, ipv4=[f"10.{n % 2}.0.1"])
        line["grains"]["role"] = "cache" if n < 126 else "web"
        line["state"] = "down" if n % 21 == 20 else "up"
        if n == 20:
            line["mine"]["ca_cert"] = "pem"
        yield line


FLEET = sorted(fleet(), key=lambda line: line["id"])


@pytest.fixture(scope="module")
def cost(tmp_path_factory):
    """Gives the ids in an answer, the number of requests, and the bytes of their replies."""
    with Mine(tmp_path_factory.mktemp("fleet")) as mine, Relay(mine.consul) as relay:
        mine.fleet(FLEET, "--remember", "--ttl", "1h", timeout=400)

        def measure(*words):
            relay.reset()
            report = mine.get(*words, "--out", "report", "--consul-addr", relay.url, "--timeout", "1m")
            ids = sorted({name for values in report["values"].values() for name in values})
            return ids, len(relay.requests), relay.reply_bytes

        yield measure


def ids_of(test, states=("up",)):
    return [line["id"] for line in FLEET if line["state"] in states and test(line["grains"])]


def test_a_query_costs_what_it_returns(cost):
    ids, _, size = cost("-G", "rack:1", "f")
    assert ids == ids_of(lambda grains: grains["rack"] == 1)
    assert size < 2.5 * len(ids) * len(VALUE), "hosts with opaque ids are read by name"

    ids, requests, _ = cost("-G", "role:cache", "f")
    assert (len(ids), requests) == (120, 5)
    many, requests, _ = cost("-G", "role:cache", ",".join(["f", *(f"missing{n}" for n in range(29))]))
    assert (many, requests) == (ids, 7), "two listings, made beside the first request, find what exists"

    for target, test in [
        ("*", lambda grains: True),
        ("G@role:cache", lambda grains: grains["role"] == "cache"),
        ("G@role:web and not G@rack:1", lambda grains: grains["role"] == "web" and grains["rack"] != 1),
        ("not G@role:web", lambda grains: grains["role"] != "web"),
        ("S@10.1.0.0/16", lambda grains: grains["ipv4"] == ["10.1.0.1"]),
        ("E@i-0[0-7]", lambda grains: grains["id"] < "i-08"),
    ]:
        _, _, default_size = cost("-C", target, "f")
        ids, _, size = cost("-C", target, "f", "--include-down")
        assert ids == ids_of(test, ("up", "down")), target
        assert size < 1.5 * default_size, target

    ids, requests, size = cost("*", "ca_cert", "--include-down")
    assert (len(ids), requests <= 12, size < 200 * HOSTS) == (1, True, True), "names only, of the fleet"


def test_large_values_take_little_more_memory_than_the_answer(mine):
    hosts, size = 20, 516_000
    large = [host(f"h{n}", ["x" * (size // 2)] * 2) for n in range(hosts)]
    mine.fleet([host("small"), *large], "--ttl", "1h", timeout=240)

    def peak_bytes(target, form, expected):
        command = [BIN / "consul-mine", "get", target, "f", "--out", form, "--timeout", "2m"]
        done = run("time", "--format=%M", *command, env=mine.env(), timeout=150)
        assert (done.returncode, done.stdout.count("x")) == (0, expected), done.stderr
        return int(done.stderr) * 1024

    for form in ["json", "lines"]:
        assert peak_bytes("h*", form, hosts * size) - peak_bytes("small", form, 0) < 2 * hosts * size
