"""The least that keeps a file current: one blocking query of a prefix, with no target and no care for faults.

Usage: bare_watch.py ADDRESS PREFIX FILE. The file has the same bytes as that of `consul-mine watch`.
"""

import json
import os
import sys
from base64 import b64decode
from http.client import HTTPConnection


def replace(file: str, text: bytes) -> None:
    with open(f"{file}.new", "wb") as new:
        new.write(text)
        new.flush()
        os.fsync(new.fileno())
    os.replace(f"{file}.new", file)


def main(address: str, prefix: str, file: str) -> None:
    consul, index, folder = HTTPConnection(address), "0", prefix.rindex("/") + 1
    while True:
        consul.request("GET", f"/v1/kv/{prefix}?recurse&index={index}")
        reply = consul.getresponse()
        index, entries = reply.headers["X-Consul-Index"], json.load(reply)
        pairs = (b'"%b":%b' % (own["Key"][folder:].encode(), b64decode(own["Value"])) for own in entries)
        replace(file, b"{%b}\n" % b",".join(pairs))


main(*sys.argv[1:])
