import pytest

from engines import ModelPool
from tests.support.endpoint import KEY, KEY_VARIABLE, Endpoint, read_catalog


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    with Endpoint() as stand_in:
        yield stand_in


@pytest.fixture
def connect(endpoint, tmp_path):
    """Loads the stand-in's model from a catalog entry with these keys, into a pool that has no memory to give."""

    def load(extra="", **keys):
        with ModelPool(read_catalog(tmp_path, endpoint.table(**keys) + extra), memory_budget=1).lease("far") as lease:
            return lease.engine()

    return load
