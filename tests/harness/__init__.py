"""Real Consul, real agents and the real query program, for the tests, the demo and the benchmark."""

from harness.consul import Consul
from harness.process import BIN, ROOT, TOOLS, Daemon, clean_env, free_port, run, wait_for
from harness.programs import Agent, Mine

__all__ = [
    "BIN",
    "ROOT",
    "TOOLS",
    "Agent",
    "Consul",
    "Daemon",
    "Mine",
    "clean_env",
    "free_port",
    "run",
    "wait_for",
]
