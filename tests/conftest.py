import gc
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
os.environ["OMP_NUM_THREADS"] = (
    "1"  # the models are tiny, and torch's idle threads would spin on the other worker's core
)
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# With no token, no test can write to a real hub.
os.environ.pop("HF_TOKEN", None)
os.environ.pop("HUGGING_FACE_HUB_TOKEN", None)
os.environ["HF_TOKEN_PATH"] = os.devnull
_assets = tempfile.TemporaryDirectory()  # so that no test finds what an earlier run compiled
os.environ["HF_ASSETS_CACHE"] = _assets.name
_shared = tempfile.TemporaryDirectory()
os.environ.setdefault("TESTS_SHARED_FOLDER", _shared.name)  # workers inherit that of the process which starts them

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

# The longest files start first. While the contract compiles Numba's kernels, the other worker has tests that need few.
FIRST = ("tests/cluster/test_on_ray.py", "tests/engine/test_contract.py", "tests/space/", "tests/page/")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make a million objects that live for good, and the garbage collector would only walk them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: [not item.nodeid.startswith(path) for path in FIRST])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    """Freezes what outlives a test. Or the full collection after each load and unload would take half a second."""
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()


@pytest.fixture(scope="session")
def chromium():
    """One for each worker, since a start takes seconds. Tests ask for `new_visitor`."""
    from tests.page.visitor import shared_chromium

    with shared_chromium() as lend:
        yield lend


@pytest.fixture(scope="module")
def without_spare_apps():
    """Gradio builds its FastAPI app five times for a page, and serves the last. The others take half of a launch."""
    from gradio.routes import App

    create = App.create_app

    def create_if_served(page, **options):
        return None if options == {"mcp_server": False} else create(page, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(App, "create_app", staticmethod(create_if_served))
        yield


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty stand-in hub and an empty cache, in place of the real ones."""
    from huggingface_hub import constants, hf_hub_url

    from tests.support.hub import Hub

    server = Hub()
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    assert hf_hub_url("a/b", "c").startswith(server.url)
    yield server
    server.stop()
