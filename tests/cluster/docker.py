"""The docker command line."""

import functools
import json
import os
from subprocess import PIPE, CompletedProcess, Popen

from harness import run

# Runs the command of each line of input, and ends with the input.
RUNNER = """
import json, subprocess, sys
for line in sys.stdin:
    words, text, timeout = json.loads(line)
    command = ["timeout", str(timeout), *words]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    print(json.dumps([done.returncode, done.stdout, done.stderr]), flush=True)
"""


def docker(*words, check=True, **options):
    done = run("docker", *words, **options)
    assert done.returncode == 0 or not check, f"docker {words}: {done.stdout}{done.stderr}"
    return done


@functools.cache
def compose_command():
    if chosen := os.environ.get("COMPOSE"):
        return chosen.split()
    has_plugin = docker("compose", "version", check=False).returncode == 0
    return ["docker", "compose"] if has_plugin else ["docker-compose"]


class Container:
    def __init__(self, name):
        self.name = name

    def run(self, *words, check=True, **options):
        stdin = ["--interactive"] if "input" in options else []
        return docker("exec", *stdin, self.name, *words, check=check, **options)

    def out(self, *words, **options):
        return self.run(*words, **options).stdout.strip()

    def succeeds(self, *words):
        return self.run(*words, check=False).returncode == 0

    def write(self, path, text):
        self.run("sh", "-c", 'mkdir -p "$(dirname "$0")" && cat >"$0"', path, input=text)

    def inspect(self, field):
        return docker("inspect", "--format", "{{" + field + "}}", self.name).stdout.strip()


class PolledContainer(Container):
    """Has Python. Its commands share one `docker exec`, which costs ten times what most of them do."""

    _runner = None

    def run(self, *words, check=True, input="", timeout=120):
        if self._runner is None or self._runner.poll() is not None:
            command = ["docker", "exec", "--interactive", self.name, "python3", "-Sc", RUNNER]
            self._runner = Popen(command, stdin=PIPE, stdout=PIPE, text=True)
        print(json.dumps([list(map(str, words)), input, timeout]), file=self._runner.stdin, flush=True)
        reply = self._runner.stdout.readline()
        done = CompletedProcess(words, *(json.loads(reply) if reply else [125, "", "the container is down"]))
        assert done.returncode == 0 or not check, f"{self.name}: {done}"
        return done
