"""Waiting for a host to be ready."""

import json
import time

import pytest

from consul_mine_salt import programs
from consul_mine_salt.errors import MineError
from consul_mine_salt.publishing import service


@pytest.fixture
def wait_with(make_node, fake_program):
    def wait(status):
        fake_program(programs.AGENT, f"echo '{json.dumps({'version': '0.3.0', **status})}'; exit 1")
        service.wait_until_ready(make_node(), 0)

    return wait


def test_only_a_pass_after_the_call_counts(wait_with):
    wait_with({"ready": {"passing": True, "passed_at": time.time() + 600}})
    with pytest.raises(MineError, match="has not passed again"):
        wait_with({"ready": {"passing": True, "passed_at": time.time()}})


def test_a_host_with_no_check_is_not_taken_for_ready(wait_with):
    with pytest.raises(MineError, match="has no readiness check"):
        wait_with({"ready": None})


def test_an_agent_that_was_not_restarted_after_an_upgrade_is_named(wait_with):
    with pytest.raises(MineError, match="restart its agent"):
        wait_with({"version": "0.1.0"})
