import pytest

from engines import Catalog, ClusterOptions
from tests.api.server import golden_entries, running_server, scripted_models
from tests.cluster.support import INSIDE

collect_ignore = [] if INSIDE else ["test_on_replicas.py"]


@pytest.fixture(scope="module", autouse=True)
def quick_launches(without_spare_apps):
    pass


@pytest.fixture(scope="package")
def server():
    """Under tests/cluster/test_on_ray.py, its models run on two replicas."""
    real = [*golden_entries(), Catalog.read()["smollm2-135m"]]
    cluster = ClusterOptions("local", replicas=2) if INSIDE else None
    with running_server(scripted_models(), real, cluster=cluster) as running:
        yield running


def pytest_collection_modifyitems(items):
    """A test that starts a server of its own would run no differently there."""
    if INSIDE:
        items[:] = [item for item in items if "server" in item.fixturenames]
