"""The docker command line."""

import functools
import os

from harness import run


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
