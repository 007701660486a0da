"""Consul's floor: the cheapest reads that give a correct answer, on an open connection, with no parsing."""

import http.client
import json
import os

from bench.cases import Case

Request = tuple[str, str, bytes]


def _transaction(verb: str, keys: list[str]) -> Request:
    return (
        "PUT",
        "/v1/txn?consistent",
        json.dumps([{"KV": {"Verb": verb, "Key": key}} for key in keys]).encode(),
    )


def _recurse(start: str) -> Request:
    return "GET", f"/v1/kv/{start}?recurse&consistent", b""


def plans(case: Case, ids: list[str]) -> list[list[Request]]:
    """Every way to read the answer that could be the cheapest. A plan learns the ids from its first read."""
    data, folders = f"mine/data/{case.function}/", [f"mine/{folder}" for folder in case.folders]
    shared = data + os.path.commonprefix(ids)
    by_name = [
        _transaction("get", [data + name for name in ids[at : at + 64]]) for at in range(0, len(ids), 64)
    ]
    # A list names its hosts, and says nothing of what else starts as they do.
    values = [by_name] if case.tgt_type == "list" else [[_recurse(shared)], by_name]
    if case.tgt_type == "glob":
        values = values[:1]
    if not folders:
        return values
    selections = [_recurse(folders[0])] if len(folders) == 1 else [_transaction("get-tree", folders)]
    return [[_transaction("get-tree", [data, *folders])], *(selections + reads for reads in values)]


def read(connection: http.client.HTTPConnection, plan: list[Request]) -> None:
    for method, path, body in plan:
        connection.request(method, path, body)
        reply = connection.getresponse()
        if not reply.read() or reply.status != 200:
            raise RuntimeError(f"{path}: HTTP {reply.status}")
