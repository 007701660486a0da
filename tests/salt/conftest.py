import pytest

from harness import Mine

from .cluster import Cluster
from .minion_host import MinionHost


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "only_salt(version): Salt's version does not matter, so run on this one"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def is_wanted(item):
        only = item.get_closest_marker("only_salt")
        return only is None or only.args[0] == item.callspec.params["version"]

    items[:] = filter(is_wanted, items)
    # One worker starts each version's cluster. The tests that need none go to any worker.
    for item in items:
        if "cluster" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(item.callspec.params["version"]))
        elif "site" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("site" + item.callspec.params["version"]))
        elif "new_host" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("new_host" + item.callspec.params["version"]))


@pytest.fixture(scope="session", params=["3006", "3008"])
def version(request):
    return request.param


@pytest.fixture(scope="session")
def store(version, tmp_path_factory):
    """A worker's one Consul for a version, with ACLs. Tests outside the cluster use other prefixes."""
    with Mine(tmp_path_factory.mktemp("store"), acl=True) as started:
        yield started


@pytest.fixture(scope="session")
def cluster(version, store, tmp_path_factory):
    started = Cluster(version, tmp_path_factory.mktemp("c"), store).start()
    yield started
    started.client.kill()
    started.client.communicate()


@pytest.fixture
def host(version, store, tmp_path_factory):
    """A minion's files, and an agent that has yet to start."""
    with MinionHost(version, tmp_path_factory.mktemp("host"), store) as made:
        yield made
