"""The commands of docs/getting-started.md give the output that it shows."""

import os
import re
import shlex

from harness import BIN, ROOT, TOOLS, clean_env, run

PAGE = (ROOT / "docs/getting-started.md").read_text()

# A reader takes a moment between two commands, so one that prints is tried until it prints what is shown.
EXPECT = """
expect() {
  local end=$((SECONDS + 90)) found
  until found=$(set +e; eval "$1") && [ "$found" = "$2" ]; do
    [ $SECONDS -lt $end ] || { printf '%s printed:\\n%s\\n' "$1" "$found"; exit 1; }
    sleep 0.3
  done
}
"""


def test_the_walk_through_runs_as_shown(tmp_path):
    (tmp_path / "reload.sh").write_text(re.search(r"^```sh\n(.*?)^```", PAGE, re.M | re.S)[1])
    session = "".join(re.findall(r"^```console\n(.*?)^```", PAGE, re.M | re.S))
    steps = [step.rstrip("\n").partition("\n") for step in re.split(r"^\$ ", session, flags=re.M)[1:]]
    lines = [f"expect {shlex.join([command, shown])}" if shown else command for command, _, shown in steps]
    assert sum(line.startswith("expect") for line in lines) >= 8

    # The page uses fixed ports, so it gets a network of its own, and all that it starts ends with it.
    alone = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    script = "\n".join(["set -e", "ip link set lo up", EXPECT, *lines])
    env = clean_env(PATH=f"{BIN}:{TOOLS / 'bin'}:/usr/sbin:{os.environ['PATH']}", http_proxy="")
    done = run(*alone, "bash", "-c", script, cwd=tmp_path, env=env, timeout=280)

    assert done.returncode == 0, done.stdout + done.stderr
