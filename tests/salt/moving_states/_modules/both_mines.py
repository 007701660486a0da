"""Salt's own answers beside those of `mine.get`, as text that tells 443 from "443" and keeps each order."""

import runpy

__opts__: dict
__salt__: dict


def get(questions):
    salts_get = runpy.run_module("salt.modules.mine", {"__opts__": __opts__, "__salt__": __salt__})["get"]
    return [
        {
            "salt": _exact(salts_get(*question)),
            "ours": _exact(__salt__["consul_mine.get"](*question, **arguments)),
        }
        for question, arguments in questions
    ]


def value(number):
    """Values of each kind that JSON could change."""
    return [f"text {number}", {"permit": number, "deny": 0}, {443: number}, b"bytes %d" % number][number % 4]


def _exact(answer):
    return {host: repr(value) for host, value in answer.items()}
