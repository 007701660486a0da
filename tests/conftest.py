import pytest

from harness import Mine, Relay


@pytest.fixture
def mine(tmp_path):
    """A fresh Consul with no ACLs."""
    with Mine(tmp_path) as started:
        yield started


@pytest.fixture
def guarded(tmp_path):
    """A fresh Consul that denies by default. Its `env()` has the management token."""
    with Mine(tmp_path, acl=True) as started:
        yield started


@pytest.fixture
def relay(mine):
    with Relay(mine.consul) as started:
        yield started
