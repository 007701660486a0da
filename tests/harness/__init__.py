"""Real Consul, real agents and the real query program, for the tests, the demo and the benchmark."""

from harness.consul import Consul
from harness.process import (
    BIN,
    RELEASED,
    RELEASED_BIN,
    ROOT,
    TOOLS,
    Daemon,
    clean_env,
    free_port,
    holds_for,
    meanwhile,
    run,
    wait_for,
)
from harness.programs import Agent, Mine, host
from harness.relay import Relay

__all__ = [
    "BIN",
    "RELEASED",
    "RELEASED_BIN",
    "ROOT",
    "TOOLS",
    "Agent",
    "Consul",
    "Daemon",
    "Mine",
    "Relay",
    "clean_env",
    "free_port",
    "holds_for",
    "host",
    "meanwhile",
    "run",
    "wait_for",
]
