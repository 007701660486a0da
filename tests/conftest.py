import pytest

from harness import Mine


@pytest.fixture
def mine(tmp_path):
    """A fresh Consul with no ACLs."""
    with Mine(tmp_path) as started:
        yield started
