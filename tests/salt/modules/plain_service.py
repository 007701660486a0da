"""Stands in for systemd, where the formula is applied without it. It runs the agent as the unit does."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

_PID = Path("/var/lib/consul-mine-agent.pid")
_SOCKET = Path("/var/lib/consul-mine/agent.sock")


def _wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def offline():
    return False


def available(name):
    return Path(f"/usr/lib/systemd/system/{name}.service").exists()


def status(name, sig=None):
    return _SOCKET.exists()


def start(name):
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    _PID.write_text(str(subprocess.Popen([f"/usr/bin/{name}", "run"], **quiet).pid))
    return _wait_until(_SOCKET.exists)


def stop(name):
    with suppress(FileNotFoundError, ProcessLookupError):
        os.kill(int(_PID.read_text()), signal.SIGTERM)
    _PID.unlink(missing_ok=True)
    return _wait_until(lambda: not _SOCKET.exists())


def reload(name):
    os.kill(int(_PID.read_text()), signal.SIGHUP)
    return True


def enabled(name, **_):
    return _PID.exists()


def disable(name, **_):
    return True


enable = disable
