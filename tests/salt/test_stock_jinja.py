"""stock.jinja, on a minion with neither the extension nor the programs."""

import json
import os

import pytest

from harness import ROOT, clean_env, free_port, host

from .rig import HERE, STATES, Masterless, answer, failure

CASES = ROOT / "tests/cases"
ODD_IDS = ["a/b", "a=41", "..", "50%", "münchen 1", "q?#", 'say "hi"', "😀"]


@pytest.fixture
def render(version, store, tmp_path):
    def render(*questions, **consul):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        consul = {"url": store.consul.url, "token": store.consul.token, **consul}
        minion = Masterless(
            version, folder, clean_env(PATH=os.environ["PATH"]), [HERE / "states", STATES], consul=consul
        )
        (folder / "questions.json").write_text(json.dumps(questions))
        done = minion.salt_call("state.apply", "stock_macro", pillar={"out": str(folder)})
        return done, folder / "answers.json"

    return render


def answers(rendered):
    done, file = rendered
    answer(done)
    return json.loads(file.read_text())


def test_it_matches_as_salt_does(render, store):
    cases = [json.loads(line) for line in (CASES / "targeting-cases.jsonl").read_text().splitlines()]
    cases = [case for case in cases if case["tgt_type"] in ("glob", "list", "grain") and "hosts" in case]
    assert len(cases) > 50
    fleet = store.fleet(CASES / "targeting-fleet.jsonl", "--prefix", "cases")
    try:
        got = answers(render(*([case["tgt"], case["fun"], case["tgt_type"], "cases"] for case in cases)))
    finally:
        fleet.stop()
    for case, hosts in zip(cases, got, strict=True):
        assert sorted(hosts) == sorted(case["hosts"]), case["tgt"]


def test_odd_names_come_back_intact_and_keys_with_no_session_are_ignored(render, store):
    function, value = "a b/..é", {"text": "two\nlines 😀", "none": None}
    hosts = [{"id": name, "grains": {"role": "web"}, "mine": {function: value}} for name in ODD_IDS]
    fleet = store.fleet(hosts, "--prefix", "odd")
    try:
        folder = next(iter(store.consul.entries("odd/data/"))).rpartition("/")[0]
        store.consul.call("PUT", f"kv/{folder}/stray", b"1")
        store.consul.call("PUT", "kv/odd/grains/stray", b'{"role": "web"}')
        targets = [("*", "glob"), ("role:web", "grain"), ([*ODD_IDS, "stray"], "list"), ("none", "glob")]
        got = answers(render(*([tgt, function, kind, "odd"] for tgt, kind in targets)))
    finally:
        fleet.stop()
    assert got == [dict.fromkeys(ODD_IDS, value)] * 3 + [{}]


def test_an_outage_and_a_denied_token_fail_the_render(render, store):
    data_only = store.consul.new_token(
        'key_prefix "mine/" { policy = "read" }\nkey_prefix "mine/grains/" { policy = "deny" }'
    )
    for consul, folder in [
        ({"url": f"http://127.0.0.1:{free_port()}"}, "mine/data/test.ping/"),
        ({"token": store.consul.new_token("")}, "mine/data/test.ping/"),
        ({"token": data_only}, "mine/grains/"),
    ]:
        done, file = render(["role:web", "test.ping", "grain"], **consul)
        assert f"cannot read {folder} from Consul" in failure(done)
        assert not file.exists()


def test_what_it_cannot_answer_fails_the_render(render, store):
    agent = store.agent("solo", prefix="closed")
    try:
        document = {"functions": {"secret": {"function": "test.echo", "restricted": True}}}
        assert agent.ask("import", input=json.dumps(document)).returncode == 0
        assert "secret of solo has allow_tgt" in failure(render(["*", "secret", "glob", "closed"])[0])
    finally:
        agent.stop()
    assert "compound needs the extension" in failure(render(["web*", "test.ping", "compound"])[0])


def test_the_keys_of_a_value_keep_their_order(render, store):
    fleet = store.fleet([host("fw1", {"permit_office": 1, "deny_rest": 2})], "--prefix", "order")
    try:
        [got] = answers(render(["*", "f", "glob", "order"]))
    finally:
        fleet.stop()
    assert list(got["fw1"]) == ["permit_office", "deny_rest"]


def verdicts(version, folder, source, macro, cases):
    """The text that a macro gives for each case, which is a list of its arguments."""
    minion = Masterless(version, folder, clean_env(PATH=os.environ["PATH"]), [STATES])
    template = f"""{{% from "consul_mine/stock/{source}" import {macro} %}}{{% set found = [] %}}
    {{% for case in salt["file.read"]("{folder}/cases.json") | load_json %}}
    {{% do found.append({macro}(*case)) %}}{{% endfor %}}{{{{ found | json }}}}"""
    (folder / "cases.json").write_text(json.dumps(cases))
    arguments = {"template": "jinja", "context": {}, "defaults": {}, "saltenv": "base"}
    return json.loads(minion.call("file.apply_template_on_contents", json.dumps(template), **arguments))


@pytest.mark.only_salt("3008")
def test_it_sees_a_refill_where_the_program_does(version, tmp_path):
    cases = json.loads((ROOT / "tests/fixtures/refill.json").read_text())
    arguments = [[case["markers"], case["matching"], case["fleet"]] for case in cases]
    got = verdicts(version, tmp_path / "m", "refill.jinja", "is_refilling", arguments)
    assert list(map(bool, got)) == [case["refill"] for case in cases]


@pytest.mark.only_salt("3006")
def test_a_withheld_grain_leaves_open_the_targets_that_it_does_for_the_program(version, tmp_path):
    cases = json.loads((CASES / "withheld.json").read_text())
    arguments = [[cases["grains"], cases["withheld"], target] for target in cases["left_open_by"]]
    got = verdicts(version, tmp_path / "m", "match.jinja", "deciding_path", arguments)
    assert got == [path or "" for path in cases["left_open_by"].values()]
