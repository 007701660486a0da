"""The docs against the product: flags, links, sample configs, recipes and the demo."""

import json
import re
import sys

import pytest

from harness import ROOT, Daemon, run, wait_for

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)


@pytest.mark.parametrize("program", ["consul-mine", "consul-mine-agent"])
def test_every_command_and_flag_is_listed(program):
    manual = "".join(page.read_text() for page in PAGES)
    top = run(program, "--help").stdout
    commands = set(re.findall(r"^  (\w+)  ", top.split("Commands:")[1].split("\n\n")[0], re.M)) - {"help"}
    helps = "".join(run(program, command, "--help").stdout for command in commands)
    flags = set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", helps, re.M)) - {"--help"}
    assert len(commands) >= 7 and len(flags) > 10 and "Examples:" in top
    assert [word for word in commands | flags if not re.search(rf"[` ]{word}\b", manual)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_sample_configs_work(mine, tmp_path):
    (tmp_path / "token").write_text("anything")
    (tmp_path / "agent.yaml").write_text(
        blocks("configuration.md", "yaml")[0].replace("/etc/consul-mine/", "")
    )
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
    (tmp_path / "query.yaml").write_text(blocks("query.md", "yaml")[0])
    mine.agent("lb1", grains={"role": "lb"})
    assert mine.hosts("-N", "frontend", "--config", tmp_path / "query.yaml") == ["lb1"]


def test_the_recipes_run(mine, tmp_path):
    for number in (1, 2):
        mine.agent(f"web{number}", grains={"role": "web"}).ask(
            "send", "network.ip_addrs", f'["127.0.0.{number}"]'
        )
    (tmp_path / "check-and-reload").write_text(
        "#!/bin/sh\n(echo listen web; echo bind 127.0.0.1:1; cat web.cfg) > all.cfg\n"
        "/usr/sbin/haproxy -c -f all.cfg && touch reloaded\n"
    )
    (tmp_path / "check-and-reload").chmod(0o755)
    peers, haproxy, ansible, prometheus = blocks("watch.md", "sh")
    env = mine.env(HOME=tmp_path, LC_ALL="C.UTF-8")
    assert run("sh", "-ec", peers, env=env, cwd=tmp_path).returncode == 0
    assert (tmp_path / "peers.txt").read_text() == "127.0.0.1\n127.0.0.2\n"
    assert run("sh", "-ec", ansible, env=env, cwd=tmp_path).stdout == "@role_web:\n  |--web1\n  |--web2\n"
    for recipe, result in [(haproxy, "reloaded"), (prometheus, "targets.json")]:
        mine.start(Daemon(["sh", "-c", f"cd {tmp_path} && exec {recipe}"], tmp_path / "recipe", env))
        wait_for((tmp_path / result).exists)
    assert "server 127.0.0.2 127.0.0.2:80 check" in (tmp_path / "web.cfg").read_text()
    assert json.loads((tmp_path / "targets.json").read_text())[0]["targets"] == ["127.0.0.1:9100"]


def test_the_demo_shows_a_real_address_and_a_host_that_leaves():
    done = run(sys.executable, ROOT / "tests/demo.py")
    assert done.returncode == 0, done.stderr
    before, after = done.stdout.split("gone after")
    addresses = json.loads(run("ip", "-4", "-json", "address", "show", "scope", "global").stdout)
    assert any(found.get("local", "none") in before for link in addresses for found in link["addr_info"])
    assert ("\nweb2 " in before, "\nweb2 " in after, "\nweb1 " in after) == (True, False, True)
