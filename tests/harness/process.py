"""Starting, watching and ending child processes."""

import os
import random
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from signal import SIGKILL, SIGTERM

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"
BIN = Path(os.environ.get("CONSUL_MINE_BIN", ROOT / "target" / "release"))
# The last release's tree and programs, which `make released` builds from git.
RELEASED = TOOLS / "released"
RELEASED_BIN = RELEASED / "target" / "release"

_port_claims = []


def clean_env(**extra):
    """The environment, with our programs on PATH and no pointer to anyone else's Consul or Salt."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("CONSUL_", "SALT_", "NOTIFY_"))}
    # Or Salt would be compiled anew for each of its commands.
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    return {**env, "PATH": f"{BIN}:{env['PATH']}", **{k: str(v) for k, v in extra.items()}}


def free_port():
    """A loopback port below the ephemeral range that no parallel test run will be given as well."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0consul-mine-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        _port_claims.append(claim)
        return port


def wait_for(condition, timeout=15, what=None, every=0.05):
    """Return the first true result of `condition()`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or condition}; last result: {result!r}")
        time.sleep(every)
    return result


def holds_for(seconds, condition, what=None, every=0.1):
    """Fail unless `condition()` stays true for this long."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert condition(), f"{what or condition} stopped being true"
        time.sleep(every)


@contextmanager
def meanwhile(action, every=0.05):
    """Repeat `action()` in a thread while the block runs, and give the list of its results.

    An exception ends the repeating, and is raised at the end of the block.
    """
    results, is_over = [], threading.Event()

    def repeat():
        while not is_over.wait(every):
            results.append(action())

    with ThreadPoolExecutor() as pool:
        repeating = pool.submit(repeat)
        try:
            yield results
        finally:
            is_over.set()
        repeating.result()


def run(*command, env=None, timeout=120, **options):
    """Run a command to its end, with its output captured as text."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run(
        [str(word) for word in command],
        env=env or clean_env(),
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )


class Daemon:
    """A background process whose output goes to NAME.out and NAME.log."""

    def __init__(self, command, name, env=None):
        self.command, self.env = [str(word) for word in command], env or clean_env()
        self.out_file, self.log_file = Path(f"{name}.out"), Path(f"{name}.log")
        self.process = None

    def start(self):
        with self.out_file.open("ab") as out, self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, env=self.env, stdin=subprocess.DEVNULL, stdout=out, stderr=log
            )
        return self

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def out(self):
        return self.out_file.read_text()

    @property
    def log(self):
        return self.log_file.read_text()

    def signal(self, number):
        self.process.send_signal(number)

    def stop(self, number=SIGTERM):
        """Send a signal, and return the exit code."""
        self.signal(number)
        return self.process.wait(timeout=30)

    def kill(self):
        if self.running:
            self.stop(SIGKILL)
