"""What a host that is down does to an answer. No I/O."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from typing import Any

from consul_mine_salt.reading.answer import EMPTY_VALUES, Answer
from consul_mine_salt.reading.min_hosts import TooFew

_CERTIFICATE_OR_PUBLIC_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]*(CERTIFICATE|PUBLIC KEY|CRL)"
    r"|(^|\s)(sk-)?(ssh-(rsa|dss|ed25519)|ecdsa-sha2-nistp\d+)\S* \S"
)
_NAMES_SHOWN = 10


def is_certificate(value: object) -> bool:
    """Whether a value is a certificate or a public key, or holds those and nothing else."""
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    if isinstance(value, str):
        # The first test spares the pattern a thousand addresses.
        return " " in value and _CERTIFICATE_OR_PUBLIC_KEY.search(value) is not None
    if not isinstance(value, (dict, list, tuple)):
        return False
    found = False
    for item in value.values() if isinstance(value, dict) else value:
        if is_certificate(item):
            found = True
        # Salt's own ssh.host_keys has each private key beside its public one.
        elif item and not (isinstance(item, str) and "PRIVATE KEY-----" in item):
            return False
    return found


def has_certificates(values: Mapping[str, Any]) -> bool | None:
    """None if there is no value to go by."""
    if all(value in EMPTY_VALUES for value in values.values()):
        return None
    return any(map(is_certificate, values.values()))


def with_absent_hosts(live: Answer, whole: Answer) -> Answer:
    """Joins a read of the live hosts and a later one of all hosts."""
    if not whole.away:
        return whole
    # One that is back already may be the first of many, and must not pass for the whole answer.
    away = {host: whole.away.get(host, "returning") for host in whole.values if host not in live.values}
    return Answer(dict(sorted({**whole.values, **live.values}.items())), away, whole.refused)


def counted(answer: Answer, include_down: bool | None) -> dict[str, Any]:
    """The values that a call gets. If nobody has decided, a host that is away gives only certificates."""
    if include_down or not answer.away:
        return answer.values
    return {
        host: value
        for host, value in answer.values.items()
        if host not in answer.away or (include_down is None and is_certificate(value))
    }


def refuse_if_emptied(function: str, answer: Answer, values: Mapping[str, Any]) -> None:
    """`values` are those that the call would get of the answer."""
    if answer.no_hosts:
        raise TooFew(
            f"Consul holds no host at all, so it cannot say who has {function}. Install the agents first, "
            "and check consul:url and consul_mine:prefix. min_hosts=0 accepts an empty answer."
        )
    absent = {host: state for host, state in answer.away.items() if state != "drained"}
    if values or not absent or function == "test.ping":
        return
    shown = sorted(absent)[:_NAMES_SHOWN]
    names = ", ".join(f"{host if host.isprintable() else repr(host)} ({absent[host]})" for host in shown)
    more = f" and {len(absent) - len(shown)} more" if len(absent) > len(shown) else ""
    message = (
        f"no matching host that has {function} is up: {names}{more}. min_hosts=0 accepts an empty answer."
    )
    if gone := [host for host in shown if absent[host] in ("down", "stopped") and host.isprintable()]:
        dashes = ["--"] if any(host.startswith("-") for host in gone) else []
        message += (
            f"\nIf they are gone for good, run: {shlex.join(['consul-mine', 'forget', *dashes, *gone])}"
        )
    raise TooFew(message)
