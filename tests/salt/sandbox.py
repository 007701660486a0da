"""A private view of the file system, for what writes to /etc and /usr, or runs as the user salt.

It is a mount namespace, so nothing that is changed in it reaches the machine.
"""

import os
import shlex
import stat
import subprocess
from pathlib import Path

import pytest

from harness import BIN, ROOT, TOOLS, run

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="a mount namespace needs root")

_SETUP = """
set -e
mount -t tmpfs scratch {scratch}
cd {scratch}
cp /etc/hosts hosts
for folder in etc usr var run; do
  mkdir -p upper/$folder work/$folder
  mount -t overlay overlay -o lowerdir=/$folder,upperdir=$PWD/upper/$folder,workdir=$PWD/work/$folder /$folder
done
cp hosts /etc/hosts
rm -rf /run/systemd /etc/consul-mine
id salt >/dev/null 2>&1 || useradd --system --user-group --no-log-init --home-dir /var/lib/salt -m salt
"""


def _closed_folder_above(path):
    return next((above for above in reversed(path.parents) if not above.stat().st_mode & stat.S_IXOTH), None)


def _reveal(paths):
    """Lines that let any user reach these paths, and nothing else that is in a closed folder above them."""
    hidden = [path for path in paths if _closed_folder_above(path)]
    closed = {_closed_folder_above(path) for path in hidden}
    for number, path in enumerate(hidden):
        yield f"mkdir {number} && mount --bind {shlex.quote(str(path))} {number}"
    for folder in closed:
        yield f"mount -t tmpfs -o mode=755 cover {shlex.quote(str(folder))}"
    for number, path in enumerate(hidden):
        place = shlex.quote(str(path))
        yield f"mkdir -p {place} && mount --no-canonicalize --rbind {number} {place}"


class Sandbox:
    """`folder` is shared with the machine. Put `enter` or `as_salt` before a command to run it inside."""

    def __init__(self, folder, version):
        (folder / "overlays").mkdir()
        python = (TOOLS / f"salt{version}/bin/python").resolve().parents[1]
        needed = sorted({folder, python, ROOT, TOOLS.resolve(), BIN.resolve()})
        setup = _SETUP.format(scratch=shlex.quote(str(folder / "overlays")))
        script = "\n".join([setup, "umask 022", *_reveal(needed), "echo ready", "exec cat"])
        pipe = subprocess.PIPE
        self._holder = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", script], stdin=pipe, stdout=pipe, text=True
        )
        assert self._holder.stdout.readline() == "ready\n"
        self.enter = ["nsenter", f"--target={self._holder.pid}", "--mount"]
        user = ["setpriv", "--reuid=salt", "--regid=salt", "--init-groups"]
        self.as_salt = [*self.enter, *user, "env", "HOME=/var/lib/salt", "USER=salt", "LOGNAME=salt"]

    def path(self, inside):
        return Path(f"/proc/{self._holder.pid}/root{inside}")

    def run(self, *command):
        done = run(*self.enter, *command)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate()


def wrap(role, prefix):
    """Has a Role's commands and daemon run behind `prefix`."""
    folder = role.folder / "wrappers"
    folder.mkdir()
    for program in ("python", "salt", "salt-call", "salt-run", "salt-master", "salt-minion"):
        (folder / program).write_text(
            f'#!/bin/sh\nexec {shlex.join([*prefix, str(role.bin / program)])} "$@"\n'
        )
        (folder / program).chmod(0o755)
    role.bin = folder
    return role
