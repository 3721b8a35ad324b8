"""The patches in server/gradio_internals.py, each by what it is for. The others are tested with their features:

- going before Gradio's CORS layer, in api/test_host_settings.py, and the bounds on its queue, in api/test_limits.py;
- its printed failures, in page/test_serving.py, and the tunnel, in page/test_sharing.py;
- the last updates, in test_stopping.py, and the connections, in api/test_heavy_requests.py;
- the context for ZeroGPU's workers, in space/test_zerogpu.py.
"""

import asyncio
import socket

import httpx
import pytest
import uvicorn

from hosting.counters import counters_of
from hosting.limits import Limits
from tests.api.server import running_server, scripted_models
from tests.page.visitor import wait_until


@pytest.fixture(scope="module")
def host():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gradio.networking.url_ok", lambda url: False)  # as on a machine too slow for Gradio's patience
        patch.setattr("gradio.utils.get_space", lambda: "owner/name")
        patch.setattr("gradio.http_server.get_space", lambda: None)  # it would start a reloading service
        limits = Limits(running_events=2, running_requests=3)
        with running_server(scripted_models(), limits=limits) as server:
            yield server


def test_a_slow_first_page_does_not_stop_the_launch(host):
    assert httpx.get(host.url).status_code == 200


def test_a_space_gets_no_header_of_the_hubs(host):
    assert '"space_id":null' in httpx.get(host.url).text.replace(" ", "")


def test_an_idle_queue_is_polled_slowly(host, monkeypatch):
    pauses = []

    class Watched:
        def __getattr__(self, name):
            return getattr(asyncio, name)

        def sleep(self, seconds):
            pauses.append(seconds)
            return asyncio.sleep(seconds)

    monkeypatch.setattr("gradio.queueing.asyncio", Watched())
    wait_until(lambda: len(pauses) > 10)
    assert min(pauses) >= 0.02


def test_events_that_hold_a_slot_do_not_count_against_gradios_threads(host):
    for count in (1, 2, 3):
        host.post("/gradio_api/call/complete", data=["a", "slow", 100_000, None, None])
        wait_until(lambda: counters_of(host.pool).slots_taken == count)  # noqa: B023


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")  # uvicorn's first start exits
def test_a_port_that_is_taken_during_the_start_only_moves_the_server(monkeypatch):
    configure, rivals = uvicorn.Config, []

    def with_a_rival(**options):  # Gradio has just found the port free
        if not rivals:
            rivals.append(socket.create_server(("127.0.0.1", options["port"])))
        return configure(**options)

    monkeypatch.setattr(uvicorn, "Config", with_a_rival)
    with running_server(scripted_models()) as server, rivals[0]:
        assert str(rivals[0].getsockname()[1]) not in server.url
        assert httpx.get(server.url).status_code == 200
