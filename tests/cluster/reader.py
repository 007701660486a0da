"""A reader that asks the same question again and again inside a container, and keeps every answer."""

import json
import subprocess
import time
from dataclasses import dataclass

from harness import wait_for

# The loop ends with its standard input, or after ten minutes.
LOOP = """
import json, select, subprocess, sys, time
deadline = time.time() + 600
while time.time() < deadline and not select.select([sys.stdin], [], [], float(sys.argv[1]))[0]:
    start = time.time()
    done = subprocess.run(sys.argv[2:], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    print(json.dumps([start, time.time(), done.returncode, done.stdout, done.stderr]), flush=True)
"""


@dataclass
class Read:
    start: float
    end: float
    code: int
    out: str
    error: str

    @property
    def answer(self):
        return json.loads(self.out) if self.code == 0 else None


class Reader:
    def __init__(self, container, folder, *question, pause=0.2, token_file=None):
        ask = ["consul-mine", *question, "--min-hosts", "0", "--timeout", "2s"]
        if token_file:
            ask = ["env", f"CONSUL_HTTP_TOKEN_FILE={token_file}", *ask]
        self._command = ["docker", "exec", "-i", container.name, "python3", "-c", LOOP, str(pause), *ask]
        self._file = folder / "reads.jsonl"

    def __enter__(self):
        with self._file.open("w") as file:
            self._process = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=file)
        self.wait(lambda read: read.code == 0, "a first answer")
        return self

    def __exit__(self, *_):
        self._process.communicate(timeout=30)

    def reads(self, since=0):
        whole_lines = self._file.read_text().split("\n")[:-1]
        return [read for line in whole_lines if (read := Read(*json.loads(line))).start >= since]

    def wait(self, condition, what, since=None, timeout=90):
        """The first read that meets the condition, among those begun after `since` (default: now)."""
        since = since or time.time()
        return wait_for(lambda: next(filter(condition, self.reads(since)), None), timeout, what, every=0.25)

    def wait_past(self, moment):
        """Keep reading until there is an answer from after this moment."""
        timeout = moment - time.time() + 90
        return self.wait(lambda read: read.code == 0, "an answer", since=moment, timeout=timeout)

    def assert_only(self, answer):
        """Every read gave this answer, or said plainly that Consul could not be asked."""
        for read in self.reads():
            assert read.answer == answer or (read.code, read.out) == (3, ""), read

    def outage(self):
        """Seconds from the start of the first failed read to the end of the last."""
        failed = [read for read in self.reads() if read.code != 0]
        return failed[-1].end - failed[0].start if failed else 0
