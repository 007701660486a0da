"""Targets give Salt's answers, through fleet-sim and real Consul."""

import json
import random

import pytest

from harness import ROOT, TOOLS, host, run

CASES = ROOT / "tests" / "cases"


def disagreements(mine, cases):
    def answer(case):
        return list(mine.get("--tgt-type", case["tgt_type"], "--", case["tgt"], case["fun"]))

    return [(case, found) for case in cases if (found := answer(case)) != case["hosts"]]


def test_the_recorded_cases(mine):
    mine.fleet(CASES / "targeting-fleet.jsonl")
    cases = [json.loads(line) for line in (CASES / "targeting-cases.jsonl").read_text().splitlines()]
    assert len(cases) > 150
    assert disagreements(mine, cases) == []


WORDS = ["x", "x", "y", "X", "xy", "0", "1", "-1", "", ".", "x:y", "x|y", "[x]", "*", "É", "True", "2.0"]
GLOBS = ["x*", "?", "[xy]", "[!x]*", "*y", "*:*", "[[]*", "*'x'*", "none"]
REGEXES = [".*", "x$", "(x|y)", "(?!x)", r"\d", "[^x]", ".{,1}$", r"\[", "[[]x"]


def random_grain(rng, depth=0):
    kind = rng.random() + depth / 5
    if kind < 0.45:
        return {key: random_grain(rng, depth + 1) for key in sorted(rng.sample(WORDS, rng.randrange(4)))}
    if kind < 0.7:
        return [random_grain(rng, depth + 1) for _ in range(rng.randrange(4))]
    return rng.choice([*WORDS, 0, 1, True, None, 2.0, 1e20, "x" * 200])


def random_term(rng):
    kind = rng.choice(["G@", "G@", "G@", "G|@", "P@", "id"])
    if kind == "id":
        return rng.choice(["h1*", "h?", "h[2-4],h1?", "L@h1,h22", r"E@h\d[05]$"])
    words, patterns = (["x", "y", "0", "X"], REGEXES) if kind == "P@" else (WORDS, WORDS + GLOBS)
    steps = [rng.choice(["a", "a", "b", "*"]), *rng.choices(words, k=rng.randrange(3)), rng.choice(patterns)]
    return kind + ("|" if kind == "G|@" else ":").join(steps)


def random_target(rng, depth=0):
    if rng.random() + depth / 3 > 0.5:
        return rng.choice(["", "", "not "]) + random_term(rng)
    left, right = random_target(rng, depth + 1), random_target(rng, depth + 1)
    return rng.choice(["{} and {}", "{} or {}", "not ( {} or {} )", "( {} ) not ( {} )"]).format(left, right)


def test_random_targets_against_salts_own_master(mine, tmp_path):
    rng = random.Random(1)
    hosts = [host(f"h{n}", a=random_grain(rng), b=random_grain(rng)) for n in range(60)]
    fleet = tmp_path / "fleet.jsonl"
    fleet.write_text("".join(json.dumps(line, sort_keys=True) + "\n" for line in hosts))
    queries = [{"tgt": random_target(rng), "tgt_type": "compound", "fun": "f"} for _ in range(400)]
    oracle = [TOOLS / "salt3008/bin/python", ROOT / "tests/tools/salt_oracle.py", fleet]
    asked = run(*oracle, input="".join(json.dumps(query) + "\n" for query in queries), timeout=280)
    cases = [json.loads(line) for line in asked.stdout.splitlines()]
    assert sum(0 < len(case["hosts"]) < len(hosts) for case in cases) > 200, asked.stderr
    mine.fleet(fleet)
    assert disagreements(mine, cases) == []


def test_short_flags_nodegroups_and_standard_input(mine, tmp_path):
    mine.fleet([host("web1", role="web", ipv4=["10.0.0.1"]), host("web2", role="web"), host("db/1 ü")])
    config, master = tmp_path / "query.yaml", tmp_path / "master"
    config.write_text("nodegroups:\n  web: G@role:web\n")
    master.write_text("interface: 0.0.0.0\nnodegroups:\n  rest: ['N@web', 'and', 'not', 'web1']\n")
    for words in (["-E", "web1"], ["-L", "web1,x"], ["-S", "10.0.0.0/8"], ["-P", r"ipv4:10\."]):
        assert mine.hosts(*words) == ["web1"]
    assert mine.hosts("-N", "web", "--config", config) == ["web1", "web2"]
    assert mine.hosts("-C", "N@rest", "--config", config, "--nodegroups", master) == ["web2"]
    long_list = "".join(f"nobody{n}\r\n" for n in range(50_000)) + "web2\r\ndb/1 ü\r\n"
    assert json.loads(mine.query("hosts", "-L", "-", input=long_list).stdout) == ["db/1 ü", "web2"]


def test_bad_targets_exit_2_and_point_at_the_place(mine):
    mine.fleet([host("a" * 80)])
    for words, cause in [
        (["-C", "web* and I@role:web"], "needs the Salt master"),
        (["--tgt-type", "pillar", "role:web"], "needs the Salt master"),
        (["-C", "R@%web"], "needs the Salt master"),
        (["-C", "G@role:web and or x"], "\n  G@role:web and or x\n" + " " * 17 + "^^\n"),
        (["-C", "( " * 20_000], "nest more than"),
        (["-E", "(" * 5000 + ")" * 5000], "regular expression"),
        (["-E", "((a{999}){999}){999}"], "regular expression"),
        (["-E", r"(a*)*\1b"], "backtracks too much"),
        (["-N", "nobody"], "no nodegroup"),
        (["--tgt-type", "grains", "a:b"], "use glob, pcre"),
    ]:
        done = run("prlimit", "--as=500000000", "--cpu=5", "consul-mine", "hosts", *words, env=mine.env())
        assert (done.returncode, done.stdout) == (2, ""), words
        assert cause in done.stderr
    for kind, target in [
        ("glob", "[" * 100_000),
        ("grain", "a:" * 1_000_000),
        ("compound", "G@" + "a:" * 1_000_000),
    ]:
        command = ["prlimit", "--as=500000000", "--cpu=5", "consul-mine", "hosts", "--tgt-type", kind, "-"]
        done = run(*command, env=mine.env(), input=target)
        assert (done.returncode, "4096 bytes at most" in done.stderr) == (2, True), kind
        assert len(done.stderr) < 1000


@pytest.mark.parametrize("words", [["hosts", "-G", "db:password:x"], ["grains", "*", "API_TOKEN"]])
def test_naming_a_secret_grain_warns(mine, words):
    assert "as a secret" in mine.query(*words).stderr
