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
        moved = {**host("moved", "old", role="cache"), "state": "down"}
        east.fleet([host("e1", 1, role="web"), host("twin", role="db"), moved], "--ttl", "10m")
        western = [
            host("w1", 2, role="web"),
            {**host("w2", 3, role="web"), "state": "down"},
            host("twin", role="db"),
            host("moved", "new", role="queue"),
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

        everywhere = ["--datacenter", "all", "--include-down"]
        assert east.get("moved", "f", *everywhere) == {"moved": "new"}
        assert east.get("-G", "role:cache", "f", *everywhere) == {}, "its old copy matches nothing"
        presence = json.loads(east.query("presence", "moved", "--datacenter", "all").stdout)
        assert presence["moved"]["state"] == "up"

        for_salt = ["e1", "f", "--out", "report", "--for-salt"]
        assert east.get(*for_salt)["other_datacenters"] == ["west"]
        assert west.get(*for_salt)["other_datacenters"] == ["east"]
        assert east.get(*for_salt, "--datacenter", "east")["other_datacenters"] == []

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
