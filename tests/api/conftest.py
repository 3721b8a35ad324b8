import pytest

from engines import Catalog
from tests.api.server import golden_entries, running_server, scripted_models


@pytest.fixture(scope="package")
def server():
    with running_server(scripted_models(), [*golden_entries(), Catalog.read()["smollm2-135m"]]) as running:
        yield running
