"""What a replica's failures may show to visitors and to the log. Ray is imported, but never started."""

import asyncio
import pickle

import pytest

from cli.server_options import read_settings
from engines import BusyError, CatalogEntry, CheckpointError
from engines.cluster.orders import Order
from hosting.quiet_log import without_words

ray = pytest.importorskip("ray")
ENTRY = CatalogEntry("a", "a", "unused")


def damaged(*arguments):
    raise CheckpointError("It cannot be read: '/home/jane/run/weights.h5'")


def test_a_replica_that_loads_a_model_for_a_reply_names_no_path(monkeypatch):
    """Only the first load passes through the front's loader."""
    monkeypatch.setattr("hosting.settings.ClusterPool", lambda catalog, options, setup: setup)
    setup = read_settings(["--ray", "local"], {}).model_pool(damaged)
    arrived = pickle.loads(ray.cloudpickle.dumps(setup))
    with pytest.raises(CheckpointError, match=r"read: 'weights\.h5'"):
        arrived.loader(ENTRY, arrived.load_options, None, None)


def test_the_words_of_rays_errors_stay_out_of_a_quiet_log(caplog):
    from engines.cluster.caller import Caller

    class Handle:
        def options(self, **options):
            return self

        def remote(self, order):
            raise ray.exceptions.RaySystemError("cannot unpickle 'my diary'")

    with pytest.raises(BusyError):
        asyncio.run(anext(Caller(Handle()).results(Order(ENTRY, "stream"))))
    record = caplog.records[-1]
    assert "my diary" in record.getMessage()
    without_words(record)
    assert ("RaySystemError" in record.getMessage(), "my diary" in record.getMessage()) == (True, False)
