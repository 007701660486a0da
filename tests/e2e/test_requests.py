"""What a fleet and a query ask of Consul, counted at a relay."""

import json
import re
import sys
from collections import Counter, defaultdict

from harness import ROOT, host, run, wait_for

HOSTS = 1000


def test_a_query_takes_a_handful_of_requests_and_fetches_what_it_returns(mine, relay, tmp_path):
    fleet = tmp_path / "fleet.jsonl"
    fleet.write_text(run(sys.executable, ROOT / "tests/tools/make_fleet.py", HOSTS).stdout)
    grains = [json.loads(line)["grains"] for line in fleet.read_text().splitlines()]
    mine.fleet(fleet, "--ttl", "10m", timeout=240)
    for target, test, bytes_a_host in [
        ("G@role:cache", lambda g: g["role"] == "cache", 600),
        ("cache*", lambda g: g["role"] == "cache", 300),
        ("G@cloud:zone:ams-1", lambda g: g["cloud"]["zone"] == "ams-1", 600),
        ("G@role:web", lambda g: g["role"] == "web", 600),
        (
            "G@role:web and G@env:prod and not G@dc:sin",
            lambda g: (g["role"], g["env"]) == ("web", "prod") and g["dc"] != "sin",
            1600,
        ),
        ("G@role:cache and G@cpu_flags:fpu", lambda g: g["role"] == "cache", 7000),
        ("G@cpu_flags:fpu", lambda g: True, 7000),
    ]:
        relay.reset()
        expected = sorted(g["id"] for g in grains if test(g))
        assert list(mine.get("-C", target, "network.ip_addrs", "--consul-addr", relay.url)) == expected
        assert len(relay.requests) <= 12, target
        assert relay.reply_bytes <= bytes_a_host * len(expected), target


def test_a_thousand_agents_touch_their_own_keys_and_retry_with_jitter(mine, relay):
    mine.fleet(
        [host(f"h{n}", role="web") for n in range(HOSTS)],
        "--consul-addr",
        relay.url,
        "--ttl",
        "30s",
        timeout=240,
    )
    transactions = [request for request in list(relay.requests) if "/txn" in request.path]
    assert sum(b'"lock"' in request.body for request in transactions) == HOSTS, "one write a host"
    for request in transactions:
        operations = [operation["KV"] for operation in json.loads(request.body)]
        assert len({re.search(r"/(h\d+)(/|$)", operation["Key"])[1] for operation in operations}) == 1
        assert not any("tree" in operation["Verb"] for operation in operations)
    waits = {request.path.split("?")[0] for request in list(relay.requests) if "/kv/" in request.path}
    assert len(waits) <= 100 and all("/kv/mine/hosts/h" in path for path in waits)

    def renewals():
        return [request for request in list(relay.requests) if "/session/renew/" in request.path]

    relay.reset()
    relay.interfere = lambda request: (500, {}, b"No cluster leader")
    tries = defaultdict(list)

    def most_have_retried():
        tries.clear()
        for request in renewals():
            tries[request.path].append(request.time)
        return sum(len(times) >= 5 for times in tries.values()) > HOSTS / 2

    wait_for(most_have_retried, 60, every=1)
    fourth_delays = Counter(round(times[4] - times[3], 1) for times in tries.values() if len(times) >= 5)
    assert max(fourth_delays.values()) < fourth_delays.total() / 3, "retries come in step"
    assert len(relay.requests) < 12 * HOSTS, "retries do not back off"

    relay.interfere = lambda request: None
    relay.reset()
    wait_for(lambda: len({request.path for request in renewals()}) >= HOSTS, 60, every=1)
    assert len(mine.hosts()) == HOSTS
    assert not any("/session/create" in request.path for request in relay.requests)
