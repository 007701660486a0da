import pytest

from cluster.compose import Cluster
from cluster.reader import Reader


@pytest.fixture(scope="module")
def acls():
    """How Consul starts: deny or off."""
    return "deny"


@pytest.fixture(scope="module")
def running_cluster(acls):
    """One cluster for each file, so that the files can wait side by side."""
    cluster = Cluster(acls)
    try:
        cluster.up()
        cluster.wait_for_minions()
        yield cluster
    except Exception:
        print(cluster.logs())
        raise
    finally:
        cluster.down()


@pytest.fixture
def cluster(running_cluster):
    running_cluster.wait_until_well()
    return running_cluster


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and report.when != "teardown" and "running_cluster" in item.funcargs:
        report.sections.append(("the cluster's logs", item.funcargs["running_cluster"].logs()))
    return report


@pytest.fixture
def reader(cluster, tmp_path):
    """Reads every host's addresses on the master, for as long as the test runs."""
    with Reader(cluster["master"], tmp_path, "get", "-C", "G@role:web or db*", "network.ip_addrs") as started:
        yield started


@pytest.fixture
def everyone(cluster):
    """The reader's answer while all is well."""
    return {host: [cluster.address(host)] for host in ("db1", "web1", "web2")}


@pytest.fixture
def measured(record_property):
    """Notes how long an effect lasted, for the table at the end of the run."""
    return lambda what, seconds: record_property("measured", f"{seconds:6.1f} s  {what}")


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    lines = [value for report in reports for name, value in report.user_properties if name == "measured"]
    if lines:
        terminalreporter.section("how long each effect lasted, with a TTL of 10 s")
        for line in lines:
            terminalreporter.line(line)
