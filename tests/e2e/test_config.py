"""The agent's config, its rank among the sources, and bad input, through `consul-mine-agent check`."""

import json
import resource
import shutil

import pytest

from harness.process import BIN, ROOT, TOOLS, run

GRAINS_FILES = [
    json.loads(line) for line in (ROOT / "tests/cases/grains-files.jsonl").read_text().splitlines()
]
LIMIT = 512 * 1024
SALT_CALL = TOOLS / "salt3008/bin/salt-call"
SALT = f"salt_call: {SALT_CALL}\ntimeout: 2m\n"


def cap_resources():
    resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


class Host:
    """A folder with an agent.yaml, and a minion's files under salt/. Every run has a memory and time cap."""

    def __init__(self, folder):
        self.folder = folder
        self.write({"agent.yaml": ""})

    def write(self, files):
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return self

    def run(self, *flags):
        places = ["--config", self.folder / "agent.yaml", "--salt-config-dir", self.folder / "salt"]
        command = [BIN / "consul-mine-agent", "check", "--state-dir", self.folder / "state", *places, *flags]
        return run(*command, timeout=120, preexec_fn=cap_resources)

    def check(self, *flags):
        done = self.run(*flags)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def refusal(self, *flags):
        done = self.run(*flags)
        assert (done.returncode, done.stdout) == (2, ""), done.stderr
        return done.stderr

    def make_minion(self):
        return self.write(
            {"salt/minion.d/root.conf": f"root_dir: {self.folder}/root\nenable_fqdns_grains: false"}
        )

    def salt(self, function, *words):
        """Ask real Salt."""
        self.make_minion()
        options = ["--local", "-c", self.folder / "salt", "--out", "json"]
        done = run(SALT_CALL, *options, function, *words)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["local"]


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def same(ours, expected):
    """Equal as JSON, where 1 is neither true nor 1.0."""
    return json.dumps(ours, sort_keys=True) == json.dumps(expected, sort_keys=True)


@pytest.mark.parametrize("case", GRAINS_FILES, ids=lambda case: case["name"])
def test_grains_files_read_as_in_salt(host, case):
    native = set(host.check()["grains"])
    path = host.write({"grains": case["text"]}).folder / "grains"
    if case.get("refused"):
        assert host.refusal("--grains-file", path).split(f"{path}:")[1][0].isdigit()
    else:
        grains = host.check("--grains-file", path)["grains"]
        assert same({name: grains[name] for name in set(grains) - native}, case["grains"])


def test_each_layer_of_grains_replaces_those_below(host):
    def layer(name, keys):
        return json.dumps({key: {name: 1} for key in keys})

    host.write(
        {
            "salt/grains": layer("minion file", ["os", *"bcde"]),
            "salt/minion": "grains: " + layer("minion config", "bcde"),
            "extra": layer("grains_file", "cde"),
            "other": layer("--grains-file", "cde"),
            "agent.yaml": f"grains_file: extra\npublic_grains: [b]\n{SALT}grains: "
            + layer("agent.yaml", "de"),
        }
    ).make_minion()
    grains = host.check("--grain", "e={--grain: 1}")["grains"]
    winners = [list(grains[name]) for name in ["os", *"bcde"]]
    assert winners == [["minion file"], ["minion config"], ["grains_file"], ["agent.yaml"], ["--grain"]]
    host.write({"agent.yaml": "grains_file: extra"})
    flags = ["--grains-file", host.folder / "other"]
    shutil.rmtree(host.folder / "salt")
    assert host.check(*flags)["grains"]["c"] == {"--grains-file": 1}


def test_each_source_of_the_id_beats_those_before(host):
    host.make_minion().write({"salt/minion": "id: web1\nappend_domain: example.com"})
    for settings, flags, expected in [
        ("", [], "web1.example.com"),
        ("id: 0123", [], "0123"),
        ("id: 0123", ["--id", "flag"], "flag"),
    ]:
        checked = host.write({"agent.yaml": SALT + settings}).check(*flags)
        assert checked["id"] == checked["grains"]["id"] == expected


def test_a_minion_whose_salt_call_is_missing_is_refused(host):
    message = host.make_minion().write({"agent.yaml": "salt_call: /nonexistent/salt-call"}).refusal()
    assert "/nonexistent/salt-call was not found" in message


def test_grain_flags_are_typed_as_salt_types_arguments(host):
    texts = [
        "web",
        "5",
        "0644",
        "1.10",
        "yes",
        "None",
        "~",
        "",
        "1_000",
        "12:30",
        "2024-03-01",
        "'007'",
        "a=b",
    ]
    texts += ["[a, 1]", "{a: on}", "a: b", "- a", "a #b", "#a", "5 #a", "[a", "|", "---", "*", "é", " x "]
    pairs = [f"g{number}={text}" for number, text in enumerate(texts)]
    grains = host.check(*(f"--grain={pair}" for pair in pairs))["grains"]
    for name, expected in host.salt("test.arg_clean", *pairs)["kwargs"].items():
        assert same(grains[name], expected), name


SPELLINGS = """
grains: {role: web}
mine_functions:
  test.ping: []
  grains.get: [role]
  grains.item: {}
  network.get_hostname:
  by_keyword: {mine_function: grains.get, key: role}
  by_position: [{mine_function: grains.get}, absent, fallback]
  mixed: [absent, {mine_function: grains.get}, {default: 7}]
  guarded: {mine_function: grains.get, key: role, allow_tgt: 'db*', allow_tgt_type: glob}
  guarded_list: [{mine_function: cmd.run}, echo classified, {allow_tgt: 'db*'}]
  unguarded: {mine_function: test.ping, allow_tgt: '', allow_tgt_type: glob}
"""


def test_every_spelling_of_a_function(host):
    checked = host.write({"agent.yaml": SPELLINGS}).check()
    assert checked["mine"] == {
        "test.ping": True,
        "grains.get": "web",
        "grains.item": {},
        "network.get_hostname": checked["grains"]["nodename"],
        "by_keyword": "web",
        "by_position": "fallback",
        "mixed": 7,
        "unguarded": True,
    }


def test_the_default_functions_apply_only_without_mine_functions(host):
    assert set(host.check()["mine"]) == {"test.ping", "network.ip_addrs"}
    assert host.write({"agent.yaml": "mine_functions:"}).check()["mine"] == {}


SECRETS = """
grains:
  API_TOKEN: hunter2
  db: {user: app, password: hunter2}
  users: [{name: ann, passwd: hunter2}]
  pin: 1234
mine_functions:
  grains.items: []
  grains.item: [db, 'db:password']
  grains.get: [API_TOKEN, none]
"""


def test_secret_grains_stay_out_and_are_reported(host):
    done = host.write({"agent.yaml": SECRETS}).run()
    assert done.returncode == 0
    assert "hunter2" not in done.stdout + done.stderr
    assert all(path in done.stderr for path in ("API_TOKEN", "db:password", "users:passwd"))
    mine = json.loads(done.stdout)["mine"]
    assert mine["grains.item"] == {"db": {"user": "app"}, "db:password": ""}
    assert mine["grains.get"] == "none"


def test_the_list_of_secret_names_can_be_replaced(host):
    grains = host.write({"agent.yaml": SECRETS + "secret_grains: [PIN]"}).check()["grains"]
    assert "pin" not in grains
    assert grains["API_TOKEN"] == "hunter2"
    assert "API_TOKEN" not in host.write({"agent.yaml": SECRETS + "secret_grains:"}).check()["grains"]


@pytest.mark.parametrize(
    ("file", "text", "line", "cause"),
    [
        ("agent.yaml", "id: a\nmine_function: {}", 2, "unknown key `mine_function`"),
        ("agent.yaml", "consul:\n  adress: x", 2, "unknown key `adress`"),
        ("agent.yaml", "id: a\n\nttl: 5s", 3, "from 10s to 24h"),
        ("agent.yaml", "ttl: 25h", 1, "from 10s to 24h"),
        ("agent.yaml", "ttl: soon", 1, "soon"),
        ("agent.yaml", "id: ''", 1, "empty"),
        ("agent.yaml", "interval: 0", 1, "more than zero"),
        ("agent.yaml", "schedule:\n  a:\n    timeout: 0s", 3, "more than zero"),
        ("agent.yaml", "schedule:\n  a: {every: 5}", 2, "unknown key `every`"),
        ("agent.yaml", "grains: [web]", 1, "expected a mapping, found a list"),
        ("agent.yaml", "secret_grains: '*key*'", 1, "expected a list"),
        ("agent.yaml", "mine_functions:\n  a,b: []", 2, "comma"),
        ("agent.yaml", "mine_functions:\n  a: []\n  network.ip_addrs: eth0", 3, "list or a mapping"),
        ("agent.yaml", "mine_functions:\n  a: {mine_function: [x]}", 2, "name of a function"),
        ("agent.yaml", "id: a\nid: b", 2, "duplicate key `id`"),
        ("grains", b"a: 1\nsite: Z\xfcrich", 2, "not UTF-8"),
        ("grains", "a: 1\nrole: {{ role }}", 2, "template"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(host, file, text, line, cause):
    message = host.write({"agent.yaml": "grains_file: grains", file: text}).refusal()
    assert f"{host.folder / file}:{line}: " in message
    assert cause in message


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--ttl", "9s", "from 10s to 24h"),
        ("--ttl", "ten", "ten"),
        ("--grain", "role", "NAME=VALUE"),
        ("--grain", "=web", "NAME=VALUE"),
        ("--id", "", "empty"),
        ("--grains-file", "/nonexistent/grains", "/nonexistent/grains: cannot read"),
        ("--grains-file", "/dev/zero", "limit of 1 MiB"),
    ],
)
def test_a_bad_flag_is_refused(host, flag, value, cause):
    assert cause in host.refusal(flag, value)


def test_a_named_config_has_to_exist(host):
    (host.folder / "agent.yaml").unlink()
    assert "agent.yaml: cannot read" in host.refusal()


@pytest.mark.parametrize(
    "text", ["token: [hunter2]", "token:hunter2", "{token=hunter2}", "token: 'hunter2", "tokn: hunter2"]
)
def test_no_error_shows_the_token(host, text):
    assert "hunter2" not in host.write({"agent.yaml": f"consul:\n  {text}\n"}).refusal()


def alias_bomb(leaf, shape):
    return f"a0: &a0 {leaf}\n" + "".join(f"a{n + 1}: &a{n + 1} {shape.format(f'*a{n}')}\n" for n in range(80))


BOMBS = {
    "aliases": (alias_bomb("x", "[{0}, {0}, {0}]"), "more than 200000 values"),
    "long aliases": (alias_bomb("x" * 500_000, "[{0}, {0}]"), "4 MiB of text"),
    "deep aliases": (alias_bomb("x", "[{0}]"), "64 levels"),
    "merges": (alias_bomb("{k: v}", "{{<<: {0}, a: {0}, b: {0}}}"), "more than 200000 values"),
    "brackets": ("a: " + "[" * 500_000, "64 levels"),
    "dashes": ("a:\n" + "- " * 400_000, "64 levels"),
    "wide": ("[" + "1," * 500_000 + "]", "more than 200000 values"),
    "unclosed": ("a: [\n" + "b,\n" * 150_000, ":1: unclosed bracket"),
    "digits": ("a: " + "9" * 900_000, "digits"),
    "size": ("#" * (2 << 20), "limit of 1 MiB"),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_runaway_yaml_is_refused_within_the_caps(host, bomb):
    text, cause = BOMBS[bomb]
    assert cause in host.write({"grains": text}).refusal("--grains-file", host.folder / "grains")


def test_a_value_too_large_costs_only_itself(host):
    host.write({"largest": "x" * (LIMIT - 2), "over": "x" * (LIMIT - 1), "huge": "x" * 3_000_000})
    functions = {
        name: [{"mine_function": "file.read"}, str(host.folder / name)]
        for name in ("largest", "over", "huge")
    }
    functions["endless_file"] = [{"mine_function": "file.read"}, "/dev/zero"]
    functions["flood"] = [{"mine_function": "cmd.run"}, "yes"]
    functions["stderr_flood"] = [{"mine_function": "cmd.run", "redirect_stderr": False}, "yes >&2"]
    functions["slow"] = [{"mine_function": "cmd.run"}, "sleep 60"]
    config = {"mine_functions": functions, "schedule": {"slow": {"timeout": "100ms"}}}
    done = host.write({"agent.yaml": json.dumps(config)}).run()

    assert done.returncode == 1
    assert json.loads(done.stdout)["mine"] == {"largest": "x" * (LIMIT - 2)}
    causes = {"over": f"{LIMIT + 1} bytes", "huge": "3000000 bytes", "slow": "timed out after 100ms"}
    causes |= dict.fromkeys(["endless_file", "flood", "stderr_flood"], "over the limit of 512 KiB")
    for name, cause in causes.items():
        assert any(name in line and cause in line for line in done.stderr.splitlines()), (name, done.stderr)
