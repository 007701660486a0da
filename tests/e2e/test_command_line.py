"""Answers that a script can use as they are, and arguments as people type them."""

import json

import pytest
import yaml

from harness import Daemon, Mine, free_port, host, wait_for

ETH0 = {"eth0": {"inet": [{"address": "10.0.0.1"}], "up": True}}
FLEET = [
    {
        "id": "web1",
        "grains": {"role": "web", "os": "Debian", "cloud": {"zone": "a"}},
        "mine": {"nics": ETH0, "addrs": ["10.0.0.1"], "motd": "two\nlines"},
    },
    {"id": "web2", "grains": {"role": "web", "os": "Rocky", "a,b": 1}, "mine": {"nics": {}, "addrs": []}},
    {"id": "db1", "grains": {"role": "db"}, "mine": {f"f{number}": number for number in range(200)}},
]


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    with Mine(tmp_path_factory.mktemp("command-line")) as started:
        started.fleet(FLEET, "--ttl", "120s")
        yield started


def test_field_picks_a_part_and_names_the_hosts_that_lack_it(mine):
    done = mine.query("get", "web*", "nics", "--field", "eth0:inet:0:address")
    assert json.loads(done.stdout) == {"web1": "10.0.0.1"}
    assert "web2 was left out: its nics has no field eth0:inet:0:address" in done.stderr
    assert mine.get("web*", "addrs,nics", "--field", "-1") == {"addrs": {"web1": "10.0.0.1"}}
    assert mine.query("get", "web*", "addrs", "--field", "0", "--min-hosts", "2").returncode == 1
    assert mine.query("get", "web*", "addrs", "--field", "").returncode == 2
    watch = mine.watch("web*", "nics", "--field", "eth0:up", "--out", "txt")
    assert wait_for(lambda: watch.out, 60) == "web1: True\n"


def test_txt_is_a_host_a_line_as_salt_prints_it(mine):
    for words, text in [
        (["get", "web*", "addrs"], "web1: ['10.0.0.1']\nweb2: []\n"),
        (["get", "web*", "motd"], "web1: two\\nlines\n"),
        (["get", "db1", "f1,f2"], "db1: {'f1': 1, 'f2': 2}\n"),
        (["grains", "web2", "os"], "web2: {'os': 'Rocky'}\n"),
        (["hosts", "web*"], "web1\nweb2\n"),
    ]:
        assert mine.query(*words, "--out", "txt").stdout == text


def test_the_table_of_grains_has_a_column_for_each(mine):
    assert mine.query("grains", "web*", "os,cloud:zone", "rack", "--out", "table").stdout.splitlines() == [
        "ID    os      cloud:zone  rack",
        "web1  Debian  a           -",
        "web2  Rocky   -           -",
    ]
    assert mine.query("grains", "web2", "--out", "table").stdout.split()[:4] == ["ID", "a,b", "os", "role"]


def test_a_failure_keeps_the_output_file(mine, tmp_path):
    file = tmp_path / "peers.txt"
    words = ["get", "web1", "addrs", "--out", "lines", "--output-file"]
    done = mine.query(*words, file)
    assert (done.returncode, done.stdout, file.read_text()) == (0, "", "10.0.0.1\n")
    inode = file.stat().st_ino
    for flags, code in [
        ([], 0),
        (["--min-hosts", "2"], 1),
        (["--consul-addr", f"127.0.0.1:{free_port()}"], 3),
    ]:
        assert mine.query(*words, file, *flags).returncode == code
        assert (file.read_text(), file.stat().st_ino) == ("10.0.0.1\n", inode)
    done = mine.query(*words, tmp_path / "missing/peers.txt")
    assert (done.returncode, "cannot write" in done.stderr) == (2, True)


def test_skip_empty_waits_for_a_real_value(mine, tmp_path):
    env = mine.env(CONSUL_MINE_PREFIX="boot")
    agent = mine.agent("web9", env=env)
    agent.ask("send", "addrs", "[]", check=True)
    words = ["get", "web9", "addrs", "--skip-empty"]
    done = mine.query(*words, env=env)
    assert (done.returncode, "its addrs is empty" in done.stderr) == (1, True)
    waiting = mine.start(Daemon(["consul-mine", *words, "--wait", "1m"], tmp_path / "waiting", env))
    agent.ask("send", "addrs", '["10.0.0.9"]', check=True)
    assert waiting.process.wait(60) == 0
    assert json.loads(waiting.out) == {"web9": ["10.0.0.9"]}


def test_the_arguments_may_be_in_salts_order_or_have_commas(mine):
    assert mine.get("role:db", "f1", "grain") == mine.get("role:db", "f1", "tgt_type=grain") == {"db1": 1}
    assert mine.hosts("G@role:web and not web1", "compound") == ["web2"]
    assert mine.grains("web1", "os, role") == {"web1": {"os": "Debian", "role": "web"}}
    assert mine.grains("web2", "a,b") == {"web2": {"a,b": 1}}
    for words, advice in [
        (["get", "*", "f1", "f2"], "take commas"),
        (["get", "-L", "web1", "web2", "addrs"], "get -L web1,web2"),
        (["get", "-G", "role:db", "f1", "glob"], "cannot be used with"),
    ]:
        done = mine.query(*words)
        assert (done.returncode, advice in done.stderr) == (2, True), done.stderr


def test_a_listed_host_that_is_missing_is_named(mine):
    done = mine.query("get", "-L", "web1,web7", "addrs")
    assert (done.returncode, list(json.loads(done.stdout)), "web7" in done.stderr) == (0, ["web1"], True)


def test_any_number_of_functions_may_be_asked_for(mine):
    values = FLEET[2]["mine"]
    assert mine.get("*", ",".join(values)) == {name: {"db1": value} for name, value in values.items()}


def test_every_form_takes_in_hosts_that_are_out(mine):
    env = mine.env(CONSUL_MINE_PREFIX="out")
    agents = {name: mine.agent(name, env=env, remember=True) for name in ("a1", "b1", "c1")}
    for agent in agents.values():
        agent.ask("send", "addr", '"10.0.0.1"', check=True)
    agents["b1"].ask("drain", check=True)
    agents["c1"].stop()

    def ask(*words):
        return mine.query(*words, "--include-down", env=env, check=True).stdout

    for form in (["json"], ["yaml"], ["txt"], ["report"], ["ansible"], ["prometheus", "--port", "80"]):
        assert all(name in ask("get", "*", "addr", "--out", *form) for name in agents), form
    assert ask("get", "*", "addr", "--out", "lines") == "10.0.0.1\n" * 3
    assert list(yaml.safe_load(ask("grains", "*", "os", "--out", "yaml"))) == list(agents)
    for words in (["get", "*", "addr"], ["hosts"], ["grains", "*", "os"]):
        rows = [line.split()[:2] for line in ask(*words, "--out", "table").splitlines()]
        assert rows == [["ID", "STATE"], ["a1", "up"], ["b1", "drained"], ["c1", "stopped"]]
    done = mine.query("get", "c1", "addr", env=env)
    assert (done.returncode, "--include-down takes them in" in done.stderr) == (1, True)


def test_strict_refuses_a_stale_value_and_can_wait_for_a_fresh_one(mine, tmp_path):
    file, env = tmp_path / "motd", mine.env(CONSUL_MINE_PREFIX="strict", CONSUL_MINE_ERRORS="json")
    file.write_text("old")
    functions = {"motd": [{"mine_function": "file.read"}, str(file)]}
    mine.agent("web8", env=env, interval="1s", mine_functions=functions)
    wait_for(lambda: mine.query("get", "*", "motd", "--strict", env=env).returncode == 0, 60)
    file.unlink()
    refusal = wait_for(lambda: mine.query("get", "*", "motd", "--strict", env=env).stderr, 60)
    assert json.loads(refusal)["kind"] == "failing" and "motd is failing on web8" in refusal
    assert json.loads(mine.query("get", "*", "motd", env=env).stdout) == {"web8": "old"}
    words = ["consul-mine", "get", "*", "motd", "--strict", "--wait", "1m"]
    waiting = mine.start(Daemon(words, tmp_path / "waiting", env))
    (tmp_path / "new").write_text("new")
    (tmp_path / "new").rename(file)
    assert waiting.process.wait(60) == 0
    assert json.loads(waiting.out) == {"web8": "new"}


def test_the_config_names_datacenters_and_the_flags_beat_it(mine, tmp_path):
    (tmp_path / "query.yaml").write_text("datacenter: [dc1, gone]\nallow_partial: yes\n")
    words = ["hosts", "db1", "--config", tmp_path / "query.yaml", "--timeout", "3s", "--out", "table"]
    done = mine.query(*words)
    assert [line.split()[:2] for line in done.stdout.splitlines()] == [["ID", "DATACENTER"], ["db1", "dc1"]]
    assert "gone was left out" in done.stderr
    assert mine.query(*words, "--allow-partial=false").returncode == 3
    assert mine.query(*words, "--datacenter", "all").stderr == ""


def test_an_answer_larger_than_the_buffer_comes_whole(mine):
    fleet = [host(f"h{number}", [f"{number}-é-{member}" for member in range(9000)]) for number in range(3)]
    mine.fleet(fleet, "--prefix", "large")
    values = {line["id"]: line["mine"]["f"] for line in fleet}
    words = ["get", "*", "f", "--prefix", "large"]
    assert mine.query(*words).stdout == json.dumps(values, indent=2, ensure_ascii=False) + "\n"
    assert mine.query(*words, "--out", "lines").stdout.split() == [
        m for value in values.values() for m in value
    ]


def test_nodegroups_may_be_a_list_of_mappings(mine, tmp_path):
    (tmp_path / "groups").write_text("nodegroups:\n  - web: 'web*'\n  - db: G@role:db\n")
    for flag in ("--nodegroups", "--config"):
        assert mine.hosts("-N", "db", flag, tmp_path / "groups") == ["db1"]


def test_min_hosts_counts_each_function(mine):
    done = mine.query("get", "web*", "addrs,motd", "--min-hosts", "2")
    assert (done.returncode, "found 1 host(s) with motd" in done.stderr) == (1, True)
    assert mine.query("get", "web*", "addrs,nics", "--min-hosts", "2").returncode == 0
    assert mine.query("get", "web*", "addrs,nothing").returncode == 0


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        (["doctor"], "--min-hosts=99"),
        (["doctor"], "--allow-partial"),
        (["explain", "*", "web1"], "--min-hosts=2"),
        (["evict", "nobody"], "--stale=1m"),
        (["evict", "nobody"], "--min-hosts=1"),
        (["forget", "nobody"], "--nodegroups=groups"),
        (["revoke", "nobody"], "--stale=1m"),
        (["keeper"], "--out=json"),
    ],
)
def test_a_command_takes_and_lists_only_its_own_flags(mine, command, flag):
    name = flag.split("=")[0]
    for words in ([*command, flag], [flag, *command]):
        done = mine.query(*words, timeout=30)
        assert (done.returncode, f"`{command[0]}` takes no {name}" in done.stderr) == (2, True), done.stderr
    listed = mine.query(command[0], "--help").stdout
    assert name not in listed and "--timeout" in listed
    assert name in mine.query("get", "--help").stdout
