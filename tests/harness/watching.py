"""What the tests and the benchmark of `watch` share."""

import json
import subprocess
from contextlib import suppress
from pathlib import Path

from harness.process import BIN, Daemon, wait_for
from harness.programs import host


def answers(watch):
    """What a watch has printed, but for a line that it is still printing."""
    return [json.loads(line) for line in watch.out.split("\n")[:-1]]


def ids(watch):
    """The hosts of each answer, as one text for ids of one letter."""
    return ["".join(answer) for answer in answers(watch)]


def started(mine, *words):
    """A watch that has shown its first answer."""
    watch = mine.watch(*words)
    wait_for(lambda: watch.out, 60)
    return watch


def shows(watch, expected):
    wait_for(lambda: answers(watch)[-1:] == [expected], 30, expected)


def lines(file):
    return file.read_text().splitlines() if file.exists() else []


def web(*names, **fields):
    """Lines for fleet-sim."""
    return [{**host(name, role="web"), **fields} for name in names]


def connections(daemon):
    """How many TCP connections a process holds."""
    held = set()
    for descriptor in Path(f"/proc/{daemon.process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            held.add(descriptor.readlink().name)
    return len(held & {f"socket:[{row.split()[9]}]" for row in lines(Path("/proc/net/tcp"))[1:]})


class ChangingFleet(Daemon):
    """A fleet-sim whose hosts can be changed while it runs. `hosts` is a file or a list."""

    def __init__(self, mine, hosts, *flags, name="changing"):
        name = mine.folder / name
        if isinstance(hosts, list):
            name.with_suffix(".jsonl").write_text("".join(json.dumps(line) + "\n" for line in hosts))
            hosts = name.with_suffix(".jsonl")
        super().__init__([BIN / "fleet-sim", hosts, "--changes", *flags], name, mine.env())
        self._sent = 0
        mine.start(self)
        self._wait_for("ready", 1, timeout=600)

    def start(self):
        with self.out_file.open("ab") as out, self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, env=self.env, stdin=subprocess.PIPE, stdout=out, stderr=log, bufsize=0
            )
        return self

    def send(self, *hosts):
        self._sent += len(hosts)
        self.process.stdin.write("".join(json.dumps(line) + "\n" for line in hosts).encode())

    def change(self, *hosts):
        """Replace or add hosts, and wait until Consul has them."""
        self.send(*hosts)
        self._wait_for("changed ", self._sent, timeout=60)

    def _wait_for(self, word, count, timeout):
        wait_for(lambda: self.out.count(word) >= count or not self.running, timeout, "fleet-sim", every=0.01)
        assert self.running, self.log
