"""One question to two real datacenters."""

import json

from harness import Mine, free_port, host, wait_for


def test_datacenters_are_read_side_by_side_and_one_that_is_down_is_never_empty(tmp_path):
    wan = free_port()
    joining = {"ports": {"serf_wan": free_port()}, "retry_join_wan": [f"127.0.0.1:{wan}"]}
    with (
        Mine(tmp_path / "east", datacenter="east", ports={"serf_wan": wan}) as east,
        Mine(tmp_path / "west", datacenter="west", **joining) as west,
    ):
        east.fleet([host("e1", 1, role="web"), host("twin", role="db")], "--ttl", "10m")
        western = [
            host("w1", 2, role="web"),
            {**host("w2", 3, role="web"), "state": "down"},
            host("twin", role="db"),
        ]
        west.fleet(western, "--remember", "--ttl", "10m")
        wait_for(lambda: east.consul.call("GET", "catalog/datacenters") == ["east", "west"], 60)

        def ask(*flags):
            return east.query("get", "-G", "role:web", "f", *flags)

        assert json.loads(ask().stdout) == {"e1": 1}
        assert json.loads(ask("--datacenter", "west").stdout) == {"w1": 2}
        assert json.loads(ask("--datacenter", "west,east", "--stale=1m").stdout) == {"e1": 1, "w1": 2}
        assert json.loads(ask("--datacenter", "all", "--include-down").stdout) == {"e1": 1, "w1": 2, "w2": 3}
        listed = east.query("hosts", "-L", "e1,w1", "--datacenter", "all")
        assert (json.loads(listed.stdout), listed.stderr) == (["e1", "w1"], "")

        twins = east.query("hosts", "--datacenter", "all", "--allow-partial")
        assert (twins.returncode, twins.stdout) == (1, "")
        assert "twin is in two datacenters, east and west" in twins.stderr
        mistyped = ask("--datacenter", "east,wset", "--timeout", "10m")
        assert (mistyped.returncode, "datacenter wset" in mistyped.stderr) == (3, True)

        west.consul.kill()
        for flags in (["all"], ["west", "--allow-partial"]):
            failed = ask("--timeout", "3s", "--min-hosts", "0", "--datacenter", *flags)
            assert (failed.returncode, failed.stdout, "datacenter west" in failed.stderr) == (3, "", True)
        partial = ask("--timeout", "3s", "--datacenter", "all", "--allow-partial")
        assert (partial.returncode, json.loads(partial.stdout)) == (0, {"e1": 1})
        assert "the datacenter west was left out" in partial.stderr
