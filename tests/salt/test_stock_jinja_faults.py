"""stock.jinja does as the query program does when hosts change, die, withhold grains or are corrupt."""

import json

import pytest

from harness import Relay, clean_env, host

from .rig import HERE, STATES, Masterless


@pytest.fixture
def ask(version, mine, tmp_path):
    """Gives, for each question, the macro's answer or the text of its error."""

    def ask(*questions, url=mine.consul.url):
        minion = Masterless(
            version, tmp_path / "m", clean_env(), [HERE / "states", STATES], consul={"url": url}
        )
        (tmp_path / "questions.json").write_text(json.dumps([{"fun": "f", **q} for q in questions]))
        minion.call("state.apply", "stock_outcomes", pillar={"out": str(tmp_path)})
        return json.loads((tmp_path / "outcomes.json").read_text())

    return ask


def by_grain(tgt, **more):
    return {"tgt": tgt, "tgt_type": "grain", **more}


def overwrite(mine, key, value):
    """The key keeps its session."""
    mine.consul.call("PUT", f"kv/mine/{key}?flags=1", value)


def check(ask, cases):
    for (question, expected), outcome in zip(cases, ask(*(question for question, _ in cases)), strict=True):
        assert expected in outcome if isinstance(expected, str) else expected == outcome, (question, outcome)


def test_bad_questions_corrupt_hosts_and_withheld_grains(ask, mine):
    mine.fleet([host(f"web{n}", n, role="web") for n in range(1, 7)])
    for key, value in [
        ("grains/web2", b'{"role": "we'),
        ("grains/web3", b"\xff"),
        ("grains/web4", b'["role"]'),
        ("data/f/web5", b"1,2"),
    ]:
        overwrite(mine, key, value)
    grains = {"role": "db", "password_auth": "disabled", "cassandra": {"num_tokens": 8, "rack": "a"}}
    assert mine.agent("db1", grains=grains).ask("send", "f", "0").returncode == 0
    assert mine.get("-G", "role:web", "f").keys() >= {"web1", "web6"}

    check(
        ask,
        [
            (by_grain("role:web"), {"web1": 1, "web6": 6}),
            ({"tgt": "web[4-6]"}, {"web4": 4, "web6": 6}),
            ({"tgt": ""}, "the target is empty"),
            ({"tgt": None}, "the target is empty"),
            ({"tgt": [], "tgt_type": "list"}, {}),
            (by_grain("role:web", min_hosts=2), {"web1": 1, "web6": 6}),
            (by_grain("role:web", min_hosts=3), "2 matching host(s) have f, and min_hosts is 3"),
            ({"tgt": "*", "min_hosts": "some"}, "give a whole number"),
            ({"tgt": "*", "include_down": "no"}, "give True or False"),
            (by_grain("password_auth:disabled"), "needs the Salt master"),
            (by_grain("cassandra:num_tokens:8"), "db1 withholds the grain cassandra:num_tokens"),
            (by_grain("cassandra:num*"), "needs the Salt master"),
            (by_grain("*:disabled"), "needs the Salt master"),
            (by_grain("cassandra:rack:a"), {"db1": 0}),
            (by_grain("cassandra:rack:b"), {}),
            (by_grain("cassandra:seed*"), {}),
        ],
    )


@pytest.mark.only_salt("3006")
def test_a_role_that_changes_between_the_reads_never_gets_the_other_roles_value(ask, mine):
    mine.fleet([host("box", "of db", role="db"), host("web1", "of web", role="web")])
    with Relay(mine.consul) as relay:

        def change_role_before_the_grains_are_read(request):
            if request.path.startswith("/v1/kv/mine/grains/?recurse"):
                overwrite(mine, "grains/box", b'{"role": "web"}')
                overwrite(mine, "data/f/box", b'"of web"')

        relay.interfere = change_role_before_the_grains_are_read
        assert ask(by_grain("role:web"), url=relay.url) == [{"box": "of web", "web1": "of web"}]


def test_include_down_gives_what_the_program_gives(ask, mine):
    agents = {}
    for name in ("up", "stopped", "drained", "evicted", "forgetful"):
        agents[name] = mine.agent(
            name, remember=name != "forgetful", grains={"role": "web", "api_token": "x"}
        )
        assert agents[name].ask("send", "f", json.dumps(name)).returncode == 0
    for name in ("stopped", "evicted", "forgetful"):
        agents[name].stop()
    assert agents["drained"].ask("drain").returncode == 0
    mine.consul.call("PUT", "kv/mine/evicted/evicted?flags=1", {"since": 1})
    # No manifest names this copy.
    mine.consul.call("PUT", "kv/mine/copies/stopped/data/g?flags=1", b"1")
    remembered = {name: name for name in ("drained", "stopped", "up")}
    assert mine.get("-G", "role:web", "f", "--include-down") == remembered

    check(
        ask,
        [
            (by_grain("role:web"), {"up": "up"}),
            (by_grain("role:web", include_down=True), remembered),
            (by_grain("role:db", include_down=True), {}),
            ({"tgt": "s*", "include_down": True}, {"stopped": "stopped"}),
            ({"tgt": "*", "fun": "g", "include_down": True}, {}),
            (by_grain("api_token:x", include_down=True), "needs the Salt master"),
        ],
    )


def line(name, state="up", **grains):
    return {**host(name, name, **grains), "state": state, "remember": state == "down" or None}


def test_absence_never_empties_an_answer(ask, mine):
    hosts = [line("web1", "down", role="web"), line("web2", "drained", role="web"), line("db1", role="db")]
    mine.fleet(hosts)
    emptied = "is up: web1 (down). min_hosts=0 accepts an empty answer. If they are gone for good, run: "
    check(
        ask,
        [
            (by_grain("role:web"), emptied + "consul-mine forget web1"),
            (by_grain("role:web", min_hosts=0), {}),
            (by_grain("role:web", include_down=True), {"web1": "web1", "web2": "web2"}),
            ({"tgt": "web2"}, {}),
            ({"tgt": "*"}, {"db1": "db1"}),
            ({"tgt": "*", "prefix": "nobody"}, "no host at all"),
            ({"tgt": "*", "prefix": "nobody", "min_hosts": 0}, {}),
        ],
    )


@pytest.mark.only_salt("3006")
def test_copies_that_an_earlier_session_left_do_not_count(ask, mine):
    mine.fleet([line("box", "drained"), line("other", "drained")])
    manifest = json.loads(mine.consul.entries()["mine/manifests/box"]["Value"])
    overwrite(mine, "manifests/box", {**manifest, "session": "an earlier one"})
    assert (
        ask({"tgt": "*", "include_down": True})
        == [mine.get("*", "f", "--include-down")]
        == [{"other": "other"}]
    )


@pytest.mark.only_salt("3008")
def test_a_refill_fails_the_render(ask, mine):
    mine.fleet([line("web1"), line("web2", "down"), line("web3", "down")])
    session = mine.consul.entries()["mine/hosts/web1"]["Session"]
    marker = {"cause": "expired", "remembered": True}
    assert mine.consul.call("PUT", f"kv/mine/returned/web1?flags=1&acquire={session}", marker)
    everyone = {name: name for name in ("web1", "web2", "web3")}
    check(
        ask,
        [
            ({"tgt": "*"}, "the mine is refilling"),
            ({"tgt": "web1"}, {"web1": "web1"}),
            ({"tgt": "*", "include_down": True}, everyone),
        ],
    )
