"""What an event says about two successive answers of a watch. No I/O."""

from __future__ import annotations

import json
from typing import Any

from consul_mine_salt.reading.query import Report

# By host and then function: the value as JSON, which tells 1 from true, or None if it is restricted.
Snapshot = dict[str, dict[str, Any]]


def snapshot(report: Report) -> Snapshot:
    hosts: Snapshot = {}
    for function, values in report.values.items():
        for host, value in values.items():
            hosts.setdefault(host, {})[function] = json.dumps(value, sort_keys=True)
        for host in report.restricted[function]:
            hosts.setdefault(host, {})[function] = None
    return hosts


def between(old: Snapshot | None, new: Snapshot) -> dict[str, Any]:
    before = old or {}
    return {
        "initial": old is None,
        "hosts": sorted(new),
        "joined": sorted(new.keys() - before.keys()),
        "left": sorted(before.keys() - new.keys()),
        "changed": sorted(host for host in new.keys() & before.keys() if new[host] != before[host]),
    }
