"""The docs against the product: flags, links, sample configs, recipes and the demo."""

import json
import re
import sys

import pytest

from harness import BIN, ROOT, clean_env, run

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", ROOT / "cluster/README.md"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)


@pytest.mark.parametrize("program", ["consul-mine", "consul-mine-agent"])
def test_every_command_and_flag_is_listed(program):
    manual = "".join(page.read_text() for page in MANUAL)
    reference = (ROOT / "docs/reference.md").read_text().split("\n## Commands\n")[1].split("\n## ")[0]
    top = run(program, "--help").stdout
    commands = set(re.findall(r"^  (\w+)  ", top.split("Commands:")[1].split("\n\n")[0], re.M)) - {"help"}
    helps = "".join(run(program, command, "--help").stdout for command in commands)
    flags = set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", helps, re.M)) - {"--help"}
    assert len(commands) >= 7 and len(flags) > 10 and "Examples:" in top
    assert [name for name in commands if not re.search(rf"`({program} )?{name}`", reference)] == []
    # A flag stands in code, as a whole word.
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.S))
    assert sorted(flags - set(re.findall(r"--[\w-]+", code))) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], (
                anchor
            )


def test_the_readme_lists_every_page():
    assert [page.name for page in MANUAL[1:] if f"(docs/{page.name})" not in MANUAL[0].read_text()] == []


def test_the_sample_configs_work(mine, tmp_path):
    (tmp_path / "token").write_text("anything")
    (tmp_path / "agent.yaml").write_text(blocks("publishing.md", "yaml")[0].replace("/etc/consul-mine/", ""))
    done = run(
        "consul-mine-agent",
        "check",
        "--config",
        tmp_path / "agent.yaml",
        "--salt-config-dir",
        tmp_path,
        "--state-dir",
        tmp_path,
    )
    assert done.returncode == 0, done.stderr
    assert list(json.loads(done.stdout)["mine"]) == ["disk.usage", "network.ip_addrs"]
    (tmp_path / "query.yaml").write_text(blocks("reference.md", "yaml")[0])
    mine.agent("lb1", grains={"role": "lb"})
    assert mine.hosts("-N", "frontend", "--config", tmp_path / "query.yaml") == ["lb1"]


def test_the_demo_shows_a_real_address_and_a_host_that_leaves():
    done = run(sys.executable, ROOT / "tests/demo.py", env=clean_env(CONSUL_MINE_BIN=BIN))
    assert done.returncode == 0, done.stderr
    before, after, remembered = re.split("gone after|--include-down", done.stdout)
    addresses = json.loads(run("ip", "-4", "-json", "address", "show", "scope", "global").stdout)
    assert any(found.get("local", "none") in before for link in addresses for found in link["addr_info"])
    assert ("\nweb2 " in before, "\nweb2 " in after, "\nweb1 " in after) == (True, False, True)
    assert re.search(r"^web2 .*down", remembered, re.M)
