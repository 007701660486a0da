"""What the tests of one agent have in common."""

import json
from contextlib import suppress
from pathlib import Path


def command(text):
    """An entry of mine_functions that runs a shell command."""
    return [{"mine_function": "cmd.run"}, text]


def status(agent):
    return json.loads(agent.ask("status", "--out", "json").stdout or "{}")


def report(agent, *flags, **document):
    return agent.ask("import", *flags, input=json.dumps(document))


def in_namespaces(script, *kinds):
    """A wrapper that runs a shell script in new namespaces, and then the agent."""
    return ["unshare", "--map-root-user", *kinds, "sh", "-ec", f'{script}; exec "$@"', "sh"]


def descendants(pid):
    with suppress(OSError):
        lists = [task.read_text() for task in Path(f"/proc/{pid}/task").glob("*/children")]
        return [found for child in " ".join(lists).split() for found in (child, *descendants(child))]
    return []
