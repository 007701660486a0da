"""Made-up secrets in every place that a minion has them reach no key, value, log or process list."""

import re
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from harness import meanwhile, wait_for
from harness.agents import descendants, status

from .minion_host import SYNCED_GRAINS, grain_module
from .rig import PATIENCE, STATES


def secret(place):
    """In lower case and with no punctuation, so that a key's name would show it unchanged."""
    return f"madeup{place}"


def echo(text, **more):
    return {"mine_function": "test.echo", "text": text, **more}


def private_key(place):
    return f"-----BEGIN OPENSSH PRIVATE KEY-----\n{secret(place)}\n-----END OPENSSH PRIVATE KEY-----\n"


def plant(host):
    folder = host.minion.folder
    for kind in ("modules", "utils"):
        shutil.copytree(STATES / f"_{kind}", (folder / SYNCED_GRAINS).with_name(kind))
    functions = {
        "open": echo("hello"),
        "ssh.host_keys": {"keydir": str(folder / "ssh")},
        "grains.items": [],
        "pillar.items": [],
        "swarm_token": echo(secret("byname")),
        "database": echo(f"postgres://app:{secret('inurl')}@db/app"),
        "pem": [{"mine_function": "file.read"}, str(folder / "ssh/ssh_host_ed25519_key")],
        "option": [{"mine_function": "config.get"}, "mysql.pass"],
        "variable": [{"mine_function": "environ.get"}, "API_TOKEN"],
        "ours": echo(host.store.consul.token),
        "for_db": echo(secret("allowtgt")),
        "closed": echo(secret("masteronly")),
    }
    config = {
        "file_client": "local",
        "master_type": "disable",
        "pillar_roots": {"base": [str(folder / "pillar")]},
        "mysql.pass": secret("option"),
        "grains": {"licence": secret("configgrain")},
        "mine_functions": functions,
        "consul_mine": {"prefix": host.prefix, "state_dir": str(host.agent.state_dir)},
    }
    pillar = {
        "db": {"password": secret("pillar")},
        "mine_functions": {"for_db": echo(secret("allowtgt"), allow_tgt="db*")},
        "consul_mine": {"mode": "mirror", "master_only": ["closed"], "public_grains": ["site"]},
    }
    grains = {
        "role": "web",
        "db_pass": secret("grainsfile"),
        "dsn": f"postgres://app:{secret('dsn')}@db/app",
        "tags": {"vault": secret("mapping")},
        "site": {"dc": "ams", "password": secret("listed")},
    }
    host.write(
        {
            "minion.d/own.conf": config,
            "grains": grains,
            f"{SYNCED_GRAINS}/cloud.py": grain_module({"user_data": secret("module")}),
            "pillar/top.sls": "base: {'*': [own]}",
            "pillar/own.sls": pillar,
            "ssh/ssh_host_ed25519_key": private_key("hostkey"),
            "ssh/ssh_host_ed25519_key.pub": "ssh-ed25519 AAAA",
        }
    )
    host.env["API_TOKEN"] = secret("variable")
    quiet = {"cmd": f"cat {folder}/grains; exit 1", "output_loglevel": "quiet"}
    host.configure(
        mine_functions={
            "digest": {"mine_function": "hashutil.md5_digest", "instr": secret("argument")},
            "quiet": {"mine_function": "cmd.run", **quiet},
        }
    )


def command_lines():
    """What `ps` shows of this test's processes."""
    lines = set()
    for pid in descendants("self"):
        with suppress(OSError):
            lines.add(Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " "))
    return lines


def test_no_secret_reaches_a_key_a_value_a_log_or_the_process_list(host):
    def all_that_shows():
        said = [host.agent.ask("status", "--out", form) for form in ("text", "json")]
        return [host.entries(), [(done.stdout, done.stderr) for done in said]]

    plant(host)
    with meanwhile(command_lines) as listings:
        host.store.start(host.agent)
        host.wait_for_problem("quiet has been failing")
        wait_for(lambda: host.get("*", "digest"), PATIENCE, every=0.25)
        assert host.get("*", "ssh.host_keys") == {"web1": {"ed25519.pub": "ssh-ed25519 AAAA"}}
        assert "for_db" in status(host.agent)["waiting_for_report"]
        shown = all_that_shows()

        update = host.minion.run("salt-call", "mine.update")
        assert host.get("-G", "site:dc:ams", "open") == {"web1": "hello"}
        shown += [update.stdout, update.stderr, all_that_shows()]

        # Salt's own message about a broken file quotes the line.
        host.write({"grains": f"db_pass: [{secret('broken')}"})
        host.wait_for_problem("/m/grains")
        shown += all_that_shows()

    logs = [file.read_text() for file in (host.minion.folder / "var/log").rglob("*") if file.is_file()]
    processes = set().union(*listings)
    everything = repr([shown, processes, logs, host.agent.log, host.agent.out])
    assert re.findall(rf".{{0,80}}(?:{secret('')}\w+|{host.store.consul.token})", everything) == []
    assert any("salt-call" in line and "consul_mine_relay" in line for line in processes)
    assert stat.S_IMODE(host.agent.state_dir.stat().st_mode) == 0o700
