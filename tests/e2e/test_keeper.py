"""`presence`, `forget`, `evict` and `keeper`, and how `explain` and `doctor` show a host's state."""

import json
import re
import signal
import time
import urllib.request

import pytest

from harness import BIN, ROOT, Daemon, Mine, free_port, host, run, wait_for

PATIENCE = 60


def in_state(host_id, state, role="web", **more):
    return {**host(host_id, role=role), "state": state, **more}


def presence(mine, *words):
    done = mine.query("presence", "--min-hosts=0", *words)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def states(mine, *words):
    return {name: facts["state"] for name, facts in presence(mine, *words).items()}


def keys_of(mine, host_id):
    return [key for key in mine.consul.entries() if host_id in key.split("/")]


def problems(mine, env=None):
    checks = json.loads(mine.query("doctor", "--out=json", env=env).stdout)
    return {check["check"]: check["finding"] for check in checks if not check["ok"]}


class Keeper(Daemon):
    def __init__(self, mine, env, *flags):
        self.address = f"127.0.0.1:{free_port()}"
        command = [BIN / "consul-mine", "keeper", "--listen", self.address, *flags]
        super().__init__(command, mine.folder / f"keeper-{self.address}", env)
        mine.start(self)
        self.wait_for_metric("consul_mine_keeper_up 1")

    def metrics(self):
        assert self.running, self.log
        try:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            return direct.open(f"http://{self.address}/metrics", timeout=20).read().decode()
        except OSError:
            return ""

    def wait_for_metric(self, line):
        wait_for(lambda: line in self.metrics().splitlines(), PATIENCE, line, every=0.2)


@pytest.fixture
def as_keeper(guarded):
    """An environment with exactly the token that `policy keeper` describes."""
    rules = run(BIN / "consul-mine-agent", "policy", "keeper", check=True).stdout
    return guarded.env(CONSUL_HTTP_TOKEN=guarded.consul.new_token(rules))


@pytest.fixture
def every_state(mine):
    hosts = [
        in_state("up1", "up", failing=["disk"], withheld_grains=["db:password"]),
        in_state("drained1", "drained", reason="new \x1b[2Jkernel"),
        in_state("unready1", "unready"),
        in_state("stopped1", "stopped"),
        in_state("down1", "down", role="db"),
        in_state("evicted1", "down"),
        in_state("plain1", "up", remember=False),
    ]
    mine.fleet(hosts, "--remember")
    assert mine.query("evict", "evicted1").returncode == 0
    return mine


def test_presence_gives_every_state(every_state):
    mine = every_state
    found = presence(mine)
    assert states(mine) == {name: name[:-1].replace("plain", "up") for name in found}
    assert len(found) == 7
    assert {tuple(facts) for facts in found.values()} == {("state", "since", "reason", "agent", "failing")}
    assert (found["up1"]["failing"], found["drained1"]["reason"]) == (["disk"], "new \x1b[2Jkernel")
    assert found["down1"]["since"] is None
    assert abs(found["stopped1"]["since"] - time.time()) < 600
    assert states(mine, "-G", "role:db") == {"down1": "down"}

    report = presence(mine, "--out=report")
    assert [report[name]["remembers"] for name in ("up1", "down1", "plain1")] == [True, True, False]
    assert (report["up1"]["functions"], report["up1"]["withheld_grains"]) == (["disk", "f"], ["db:password"])
    table = mine.query("presence", "--out=table").stdout
    assert re.search(r"drained1 +drained +\S+Z .* new \\u001b\[2Jkernel\n", table)
    assert mine.query("presence", "d*", "--out=txt").stdout == "down1: down\ndrained1: drained\n"
    assert mine.query("presence", "nobody").returncode == 1


def test_explain_says_why_a_host_is_out_and_since_when(every_state):
    def explain(*words):
        done = every_state.query("explain", "-G", *words)
        return done.returncode, done.stdout + done.stderr

    for name in ("drained1", "unready1", "stopped1"):
        code, text = explain("role:web", name)
        assert (code, "--include-down" in text) == (1, True)
        assert re.search(rf"{name} is {name[:-1]} since \S+Z", text)
        assert explain("role:web", name, "--include-down")[0] == 0
    assert explain("role:web", "down1", "--include-down")[0] == 1
    code, text = explain("role:web", "evicted1", "--include-down")
    assert (code, "evicted1 is evicted since" in text) == (1, True)
    code, text = explain("db:password:x", "up1")
    assert (code, "needs the Salt master" in text) == (2, True)

    Keeper(every_state, every_state.env())
    assert re.search(r"down1 is down since \S+Z", explain("role:db", "down1")[1])


def test_doctor_counts_the_states_and_lists_leftovers_which_forget_sweeps(every_state):
    mine = every_state
    assert list(problems(mine)) == ["functions"]
    text = mine.query("doctor").stdout
    assert "4 alive; 1 drained, 1 unready, 1 stopped, 1 down, 1 evicted" in text
    assert re.search(r"note +down +1 dead host\(s\): down1\n", text)

    mine.consul.call("DELETE", "kv/mine/manifests/down1")
    mine.consul.call("PUT", "kv/mine/hints/.dotted/x/down1?flags=1", b"")
    assert "mine/copies/down1/" in problems(mine)["leftovers"]
    done = mine.query("forget", "down1", "stopped1", "drained1", "typo")
    assert (done.returncode, json.loads(done.stdout)) == (1, {"down1": "swept", "stopped1": "forgotten"})
    assert "drained1: it is drained" in done.stderr and "typo: no such host" in done.stderr
    assert keys_of(mine, "down1") + keys_of(mine, "stopped1") == []
    assert list(problems(mine)) == ["functions"]
    assert list(mine.get("--include-down", "*", "f")) == ["drained1", "plain1", "unready1", "up1"]


def test_doctor_notices_a_deny_inside_the_index(guarded):
    guarded.fleet([host("web1", role="web"), host("db1", role="db")])
    rules = 'key_prefix "mine/" { policy = "list" }\n'
    assert problems(guarded, guarded.env(CONSUL_HTTP_TOKEN=guarded.consul.new_token(rules))) == {}
    for deny in ('key_prefix "mine/index/role/db/"', 'key_prefix "mine/index/role/"'):
        env = guarded.env(CONSUL_HTTP_TOKEN=guarded.consul.new_token(rules + deny + ' { policy = "deny" }'))
        assert "mine/index/role/" in problems(guarded, env)["token"]
        assert guarded.query("doctor", env=env).returncode == 4


def test_two_keepers_forget_what_is_due_and_spare_the_rest(guarded, as_keeper):
    hosts = [
        in_state("up1", "up"),
        {**host("many", **{f"grain{n}": n for n in range(150)}), "state": "down"},
        in_state("stopped1", "stopped"),
        in_state("ca1", "down", role="ca"),
    ]
    guarded.fleet(hosts, "--remember")
    assert len(keys_of(guarded, "many")) > 150
    keepers = [Keeper(guarded, as_keeper, "--forget-after=2s", "--keep=G@role:ca") for _ in range(2)]
    wait_for(lambda: not keys_of(guarded, "many") + keys_of(guarded, "stopped1"), PATIENCE, every=0.3)
    for keeper in keepers:
        wait_for(lambda k=keeper: "keeping ca1" in k.log, PATIENCE)
        keeper.wait_for_metric('consul_mine_hosts{state="stopped"} 0')
    assert guarded.get("--include-down", "*", "f") == {"ca1": True, "up1": True}
    assert "".join(keeper.log for keeper in keepers).count("forgot many") == 1
    assert [keeper.stop() for keeper in keepers] == [0, 0]


def test_a_keeper_reports_each_change_with_how_long_the_last_state_lasted(mine):
    agent = mine.agent("web1")
    keeper = Keeper(mine, mine.env(), "--events")

    def events(count):
        wait_for(lambda: keeper.out.count("\n") >= count, PATIENCE)
        return [json.loads(line) for line in keeper.out.splitlines()]

    assert agent.ask("drain", "--reason", "new kernel").returncode == 0
    events(1)
    agent.stop()
    events(2)
    assert mine.query("forget", "web1").returncode == 0
    drained, stopped, _ = seen = events(3)
    assert [(event["id"], event["previous"], event["state"]) for event in seen] == [
        ("web1", "up", "drained"),
        ("web1", "drained", "stopped"),
        ("web1", "stopped", "forgotten"),
    ]
    assert (drained["reason"], drained["datacenter"]) == ("new kernel", None)
    assert abs(stopped["since"] - time.time()) < 600 and 0 < stopped["lasted"] < 600
    assert re.search(r"web1 is drained \(new kernel\), and was up for \d", keeper.log)


def test_one_odd_host_is_spared_or_erased_and_the_others_are_forgotten(mine):
    hosts = [in_state(name, "down") for name in ("odd1", "odd2", "odd3", "plain")]
    secretive = in_state("secretive", "stopped", withheld_grains=["ipv4"])
    mine.fleet([*hosts, secretive, in_state("up1", "up")], "--remember")
    entries = mine.consul.entries()
    for key in ("mine/manifests/odd1", "mine/manifests/odd2", "mine/manifests/odd3"):
        manifest = json.loads(entries[key]["Value"])
        manifest["hints"].insert(0, "tag/" + "x" * (524_000 - len(entries[key]["Value"])))
        assert mine.consul.call("PUT", f"kv/{key}?flags=1", json.dumps(manifest).encode())
    assert [mine.query(*words).returncode for words in (["forget", "odd1"], ["evict", "odd2"])] == [0, 0]

    keeper = Keeper(mine, mine.env(), "--forget-after=1s", "--keep=S@127.0.0.0/8")
    wait_for(lambda: "forgot plain" in keeper.log and "keeping secretive" in keeper.log, PATIENCE)
    assert [key for name in ("odd1", "odd2", "odd3") for key in keys_of(mine, name)] == ["mine/evicted/odd2"]
    assert states(mine) == {"odd2": "evicted", "secretive": "stopped", "up1": "up"}


def test_doctor_and_the_metrics_see_a_keeper_that_holds_and_hosts_that_withhold(mine):
    dying = mine.fleet([host(f"old{n}") for n in range(9)], "--remember", "--ttl=10m")
    shy = {**host("shy"), "withheld_grains": ["role"]}
    mine.fleet([host("web1", role="web"), host("web2", role="web"), shy], "--remember", "--ttl=10m")
    keeper = Keeper(mine, mine.env(), "--forget-after=1s")
    keeper.wait_for_metric("consul_mine_withholding_hosts 1")
    assert "shy withholds `role`" in problems(mine)["grains"]

    # The keeper must not see a part of them go, which would be no outage.
    dying.kill()
    mine.consul.call("PUT", "txn", [{"KV": {"Verb": "delete-tree", "Key": "mine/hosts/old"}}])
    keeper.wait_for_metric("consul_mine_overdue_hosts 9")
    assert "9 host(s) that a keeper should have forgotten: old0" in problems(mine)["keeper"]
    assert "looks like an outage" in keeper.log

    assert mine.query("forget", *(f"old{n}" for n in range(9))).returncode == 0
    keeper.wait_for_metric("consul_mine_overdue_hosts 0")
    assert "keeper" not in problems(mine)


def test_doctor_names_what_an_upgrade_took_and_a_session_on_a_clients_node(mine):
    mine.fleet([host("web1")])
    spec = {"Name": "consul-mine mine/hosts/web2", "Behavior": "delete"}
    session = mine.consul.call("PUT", "session/create", spec)["ID"]
    record = json.loads(mine.consul.entries()["mine/hosts/web1"]["Value"])
    record |= {"keys": [], "no_longer_published": {"functions": ["disk.usage"], "grains": ["owner"]}}
    assert mine.consul.call("PUT", f"kv/mine/hosts/web2?flags=1&acquire={session}", record)

    done = mine.query("doctor", "--out=json")
    checks = {check["check"]: check for check in json.loads(done.stdout)}
    assert (done.returncode, [name for name, check in checks.items() if not check["ok"]]) == (1, ["upgrade"])
    assert "web2 (functions disk.usage; grains owner)" in checks["upgrade"]["finding"]
    assert re.search(r"mode: mirror.*public_grains.*owner", checks["upgrade"]["fix"])
    assert re.search(r"^1 session.*: web2 on ", checks["nodes"]["finding"])
    Keeper(mine, mine.env()).wait_for_metric("consul_mine_publishing_less_hosts 1")


def test_kernelparams_alone_is_named_and_is_no_problem(mine):
    names = [f"web{n:02}" for n in range(12)]
    mine.fleet([host(name) for name in names], "--ttl=10m").kill()

    def stop_publishing(name, *grains):
        record = json.loads(mine.consul.entries()[f"mine/hosts/{name}"]["Value"])
        record["no_longer_published"] = {"grains": grains}
        assert mine.consul.call("PUT", f"kv/mine/hosts/{name}?flags=1", record)

    for name in names:
        stop_publishing(name, "kernelparams")
    done = mine.query("doctor")
    assert done.returncode == 0, done.stdout
    assert re.search(r"note +upgrade +12 .*web00 \(grains kernelparams\).*\n.*public_grains", done.stdout)
    keeper = Keeper(mine, mine.env())
    keeper.wait_for_metric("consul_mine_publishing_less_hosts 0")

    stop_publishing("web11", "kernelparams", "shard")
    assert "something: web11 (grains kernelparams, shard), web00" in problems(mine)["upgrade"]
    keeper.wait_for_metric("consul_mine_publishing_less_hosts 1")


def test_a_host_is_retired_in_the_datacenter_where_it_lives(tmp_path):
    wan = free_port()
    joining = {"ports": {"serf_wan": free_port()}, "retry_join_wan": [f"127.0.0.1:{wan}"]}
    with (
        Mine(tmp_path / "east", datacenter="east", ports={"serf_wan": wan}) as east,
        Mine(tmp_path / "west", datacenter="west", **joining) as west,
    ):
        east.fleet([host("e1"), host("twin")], "--ttl=10m")
        west.fleet([host("twin"), in_state("gone", "down")], "--remember", "--ttl=10m")
        west.agent("w1")
        wait_for(lambda: east.query("hosts", "--datacenter=west", "--timeout=1s").returncode == 0, PATIENCE)

        assert "twin in east and west" in problems(east)["ids"]
        assert east.query("doctor", "--datacenter=west").returncode == 0
        keeper = Keeper(east, east.env(), "--events", "--datacenter=all")
        keeper.wait_for_metric("consul_mine_duplicate_hosts 1")

        assert json.loads(east.query("evict", "w1").stdout) == {"w1": "evicted"}
        assert json.loads(east.query("forget", "gone").stdout) == {"gone": "forgotten"}
        assert (states(east), states(west)) == ({"e1": "up", "twin": "up"}, {"twin": "up", "w1": "evicted"})
        assert json.loads(east.query("evict", "--list").stdout) == ["w1"]

        def reported():
            lines = keeper.out.rpartition("\n")[0].splitlines()
            return [(event["id"], event["state"], event["datacenter"]) for event in map(json.loads, lines)]

        wait_for(lambda: ("w1", "evicted", "west") in reported(), PATIENCE)
        assert json.loads(east.query("evict", "--lift", "w1").stdout) == {"w1": "lifted"}
        assert keys_of(west, "w1") != ["mine/evicted/w1"]

        assert east.query("evict", "twin").returncode == 0
        assert (states(east)["twin"], states(west)["twin"]) == ("evicted", "up")

        west.consul.kill()
        unsure = east.query("evict", "w1", "--timeout=2s")
        assert (unsure.returncode, "w1 may live in west" in unsure.stderr) == (3, True)
        assert keys_of(east, "w1") == []


def test_a_keeper_that_may_not_read_a_record_does_not_take_its_host_for_dead(guarded):
    guarded.fleet([in_state("web1", "up"), in_state("web2", "up")], "--remember")
    before = guarded.consul.entries()
    rules = run(BIN / "consul-mine-agent", "policy", "keeper", check=True).stdout
    for deny in ('key_prefix "mine/hosts/"', 'key "mine/hosts/web1"'):
        env = guarded.env(CONSUL_HTTP_TOKEN=guarded.consul.new_token(rules + deny + ' { policy = "deny" }'))
        assert guarded.query("forget", "web1", env=env).returncode == 4
        assert guarded.query("keeper", "--forget-after=0s", env=env).returncode == 4
    assert before.items() <= guarded.consul.entries().items()


def test_a_keeper_outlasts_an_outage_and_then_holds(mine):
    mine.fleet([in_state("up1", "up"), in_state("down1", "down")], "--remember", "--ttl=120s")
    keeper = Keeper(mine, mine.env(), "--forget-after=1h", "--timeout=3s")
    keeper.wait_for_metric('consul_mine_hosts{state="down"} 1')
    since = presence(mine)["down1"]["since"]
    mine.consul.signal(signal.SIGSTOP)
    keeper.wait_for_metric("consul_mine_keeper_up 0")
    assert "consul_mine_hosts" not in keeper.metrics()
    mine.consul.signal(signal.SIGCONT)
    keeper.wait_for_metric("consul_mine_keeper_holding 1")
    assert presence(mine)["down1"]["since"] == since is not None


def test_a_denied_write_counts_as_failing_everywhere(guarded, as_keeper):
    agent = guarded.agent("web1")
    rules = 'key_prefix "mine/" { policy = "write" }\nsession_prefix "" { policy = "write" }\n'
    token = guarded.consul.new_token(rules + 'key_prefix "mine/data/new/" { policy = "deny" }')
    functions = {"new": [{"mine_function": "test.ping"}]}
    guarded.agent("web2", wait=False, env=guarded.env(CONSUL_HTTP_TOKEN=token), mine_functions=functions)
    assert agent.ask("send", "new", "1").returncode == 0
    keeper = Keeper(guarded, as_keeper)
    keeper.wait_for_metric('consul_mine_failing_hosts{function="new"} 1')
    assert presence(guarded)["web2"]["failing"] == ["new"]
    assert re.search(r"new +1 +1\n", guarded.query("functions", "--out=table").stdout)
    assert re.search(r"new on web2 since .* token may not write", problems(guarded)["functions"])


def test_prometheus_reads_the_metrics_whatever_a_function_is_named(mine):
    names = ['a"} 1\nforged{x="', "\n", "\\n", "\x1b"]
    mine.fleet([in_state("a", "up", failing=names), host("wide", **{f"grain{n}": n for n in range(600)})])
    keeper = Keeper(mine, mine.env())
    text = keeper.metrics()
    checked = run("promtool", "check", "metrics", input=text)
    assert checked.returncode == 0, checked.stderr
    assert len({line for line in text.splitlines() if line.startswith("consul_mine_failing_hosts{")}) == 4
    assert "\nforged" not in text and "\nconsul_mine_unindexed_hosts 1\n" in text

    rules = (ROOT / "packaging/prometheus-alerts.yaml").read_text()
    assert [name for name in re.findall(r"\bconsul_mine_\w+", rules) if f"# TYPE {name} " not in text] == []


def test_the_alerts_fire_when_they_should():
    done = run("promtool", "test", "rules", ROOT / "tests/cases/prometheus-alerts.yaml")
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_evicted_host_leaves_every_answer_until_it_is_lifted(guarded, as_keeper):
    def evict(*words):
        done = guarded.query("evict", *words, env=as_keeper)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    guarded.fleet([in_state("down1", "down"), in_state("web10", "up")], "--remember")
    agent = guarded.agent("web1", remember=True)
    assert evict("web1", "down1") == {"down1": "evicted", "web1": "evicted"}
    assert guarded.hosts("--include-down") == ["web10"]
    wait_for(lambda: json.loads(agent.ask("status", "--out=json").stdout)["state"] == "evicted", PATIENCE)
    assert keys_of(guarded, "web1") == ["mine/evicted/web1"]
    assert (evict("web1"), evict("--list")) == ({"web1": "already evicted"}, ["down1", "web1"])

    assert evict("--lift", "web1", "web10") == {"web1": "lifted", "web10": "not evicted"}
    wait_for(lambda: guarded.hosts() == ["web1", "web10"], PATIENCE)


def test_an_agent_that_ignores_its_eviction_loses_one_session_only(mine):
    def publish():
        session = mine.consul.call("PUT", "session/create", {"Behavior": "delete", "LockDelay": "0s"})["ID"]
        record = {"format": 1, "agent": "0.1.0", "functions": {}, "keys": [], "fence": 0}
        assert mine.consul.call("PUT", f"kv/mine/hosts/old?flags=1&acquire={session}", record)
        return session

    first = publish()
    assert mine.query("evict", "old").returncode == 0
    assert first not in mine.consul.sessions()
    second = publish()
    assert "revoke its token" in mine.query("evict", "old").stderr
    assert second in mine.consul.sessions()
    assert "old" in problems(mine)["evictions"]


def test_what_could_erase_the_wrong_host_is_refused(mine):
    mine.fleet([in_state("down1", "down")], "--remember")
    for words, cause in [
        (["keeper", "--forget-after=0s", "--keep=role:ca"], "G@role:ca"),
        (["keeper", "--forget-after=0s", "--keep="], "empty"),
        (["keeper", "--forget-after=0s", "--keep=I@role:ca"], "needs the Salt master"),
        (["keeper", "--listen=9855"], "HOST:PORT"),
        (["forget", "down1", "--stale=5s"], "--stale"),
        (["forget", "down1", "--out=ansible"], "json, yaml or table"),
    ]:
        done = mine.query(*words)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert states(mine) == {"down1": "down"}
