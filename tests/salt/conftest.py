import pytest

from harness import Mine

from .cluster import Cluster

VERSIONS = [pytest.param(version, marks=pytest.mark.xdist_group(version)) for version in ("3006", "3008")]


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "only_salt(version): Salt's version does not matter, so run on this one"
    )


def pytest_collection_modifyitems(items):
    def is_wanted(item):
        only = item.get_closest_marker("only_salt")
        return only is None or only.args[0] == item.callspec.params["version"]

    items[:] = filter(is_wanted, items)


@pytest.fixture(scope="session", params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture(scope="session")
def store(version, tmp_path_factory):
    """One Consul, with ACLs, for all tests of a version. Those outside the cluster use other prefixes."""
    with Mine(tmp_path_factory.mktemp("store"), acl=True) as started:
        yield started


@pytest.fixture(scope="session")
def cluster(version, store, tmp_path_factory):
    started = Cluster(version, tmp_path_factory.mktemp("c"), store).start()
    yield started
    started.client.kill()
    started.client.communicate()
