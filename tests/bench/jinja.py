"""The time of one `mine.get` inside Jinja, on a minion of a real master, in stock and in consul mode."""

import argparse
import json
import runpy
import shutil
import statistics
from pathlib import Path
from typing import Any

from bench.measure import make_fleet, print_table, progress
from harness import ROOT, TOOLS, Mine, free_port, run, wait_for

VERSION = "3008"
MOST_HOSTS = 1000
RUNS = 11
COMMON, RARE, RARE_HOSTS = "network.ip_addrs", "zk_addr", 3
CALLS = [
    ("role:cache", COMMON, "grain"),
    ("role:web", COMMON, "grain"),
    ("*", COMMON, "glob"),
    ("*", RARE, "glob"),
]

# By path, since the name `salt` may be taken by Salt itself.
_rig = runpy.run_path(str(ROOT / "tests/salt/rig.py"))

# The first call of each target is not timed: it has Salt load its modules.
_TEMPLATE = """
{%- set results = [] %}
{%- for call in CALLS %}
{%- set hosts, times = salt["mine.get"](*call), [] %}
{%- for _ in range(RUNS) %}
{%- set start = salt["status.time"]("%s.%f") | float %}
{%- do salt["mine.get"](*call) %}
{%- do times.append((salt["status.time"]("%s.%f") | float - start) * 1000) %}
{%- endfor %}
{%- do results.append({"hosts": hosts, "times": times}) %}
{%- endfor %}
{{ results | json }}
"""

_FILL_THE_MASTERS_MINE = """
import json, pathlib, sys, salt_oracle
salt_oracle.load_master(pathlib.Path(sys.argv[1]), map(json.loads, open(sys.argv[2])), "localfs")
"""


def report(folder: Path, options: argparse.Namespace) -> None:
    count = min(options.hosts, MOST_HOSTS)
    fleet = _fleet(folder, count)
    with Mine(folder) as mine:
        mine.fleet(fleet)
        minion = _minion(folder, mine, _start_master(folder, mine, fleet))
        stock, consul = _timed(minion, "stock"), _timed(minion, "consul")
    rows = []
    for (tgt, fun, _), before, after in zip(CALLS, stock, consul, strict=True):
        if before["hosts"] != after["hosts"]:
            raise RuntimeError(f"the two modes disagree on {tgt}")
        slow, fast = statistics.median(before["times"]), statistics.median(after["times"])
        rows.append(
            [f"`{tgt}`", fun, len(after["hosts"]), f"{slow:.1f}", f"{fast:.1f}", f"{slow / fast:.1f}"]
        )
    print_table(
        f"One mine.get inside Jinja, at {count:,} hosts, with Salt {VERSION} (median of {RUNS})",
        ["target", "function", "hosts", "stock mode, ms", "consul mode, ms", "times faster"],
        rows,
    )


def _fleet(folder: Path, count: int) -> Path:
    file = make_fleet(folder, count)
    hosts = [json.loads(line) for line in file.read_text().splitlines()]
    for host in hosts[:RARE_HOSTS]:
        host["mine"][RARE] = f"{host['id']}:2181"
    file.write_text("".join(json.dumps(host) + "\n" for host in hosts))
    return file


def _start_master(folder: Path, mine: Mine, fleet: Path) -> int:
    """Gives the port that minions ask on."""
    progress("starting a Salt master whose mine has the fleet")
    root, port = folder / "master", free_port()
    root.mkdir()
    python = TOOLS / f"salt{VERSION}/bin/python"
    run(python, "-c", _FILL_THE_MASTERS_MINE, root, fleet, cwd=ROOT / "tests/tools", check=True)
    pool = {"default": {"worker_count": 3, "commands": ["*"]}}
    network = {"interface": "127.0.0.1", "publish_port": free_port(), "ret_port": port}
    master = _rig["Role"](VERSION, root, "master", mine.env(), auto_accept=True, worker_pools=pool, **network)
    daemon = mine.start(master.daemon())
    wait_for(lambda: "Worker binding" in daemon.log, 120, "the Salt master")
    return port


def _minion(folder: Path, mine: Mine, port: int) -> Any:
    master = {"master": "127.0.0.1", "master_port": port, "acceptance_wait_time": 1}
    minion = _rig["Role"](VERSION, folder / "minion", "minion", mine.env(), id="reader", **master)
    for kind in ("modules", "utils"):
        shutil.copytree(ROOT / f"states/_{kind}", minion.folder / "var/cache/salt/minion/extmods" / kind)
    # A minion without the extension would ask Salt's mine in both modes.
    _rig["answer"](minion.run("salt-call", "consul_mine.get", "*", "network.ip_addrs"))
    return minion


def _timed(minion: Any, mode: str) -> list[dict[str, Any]]:
    progress(f"rendering in {mode} mode")
    template = minion.folder / "timed.jinja"
    template.write_text(_TEMPLATE.replace("CALLS", json.dumps(CALLS)).replace("RUNS", str(RUNS)))
    with minion.configured(consul_mine={"mode": mode}):
        done = minion.run("salt-call", "slsutil.renderer", template, "default_renderer=jinja|json")
    return list(_rig["answer"](done)["local"])
