"""Clients that leave, Gradio's client, and the counts behind /metrics."""

import asyncio
import json
import socket
from contextlib import closing

import gradio_client
import pytest
from gradio_client.exceptions import AppError
from prometheus_client.parser import text_string_to_metric_families

from engines import Delta, Progress, Sampling
from evaluation.scoring import Score, Text
from hosting.admission import free_ticket
from hosting.counters import HISTORY_SECONDS, Counters
from hosting.generation import served
from tests.api.server import HELLO, running_server
from tests.page.site import Gate, Model
from tests.page.visitor import wait_until


def metric(server, name, **labels):
    samples = [s for family in text_string_to_metric_families(server.http.get("/metrics").text) for s in family.samples]
    return sum(s.value for s in samples if s.name == f"terrarium_{name}" and labels.items() <= s.labels.items())


def connection_asking(server, path, **fields):
    """Sends a request and reads nothing."""
    body = json.dumps(fields).encode()
    connection = socket.create_connection(("127.0.0.1", server.http.base_url.port))
    connection.sendall(
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
    )
    return connection


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "count"), [("/v1/chat/completions", 3), ("/v1/completions", 3), ("/generate", 1), ("/chat", 1)]
)
def test_a_client_that_leaves_cancels_its_work(server, path, count, stream):
    cancelled = metric(server, "requests_total", model="slow", outcome="cancelled")
    fields = {"model": "slow", "prompt": "a", "messages": HELLO, "max_tokens": 100_000, "n": count}
    with connection_asking(server, path, **fields, stream=stream):
        wait_until(lambda: metric(server, "requests_running", model="slow") == count)
    wait_until(lambda: metric(server, "requests_running", model="slow") == 0)
    assert metric(server, "requests_total", model="slow", outcome="cancelled") == cancelled + count


def test_a_client_that_leaves_during_a_load_gives_up_its_claim():
    def reserving(report, reserve):
        reserve(server.pool.memory_budget)

    gate = Gate(Progress("loading"))
    models = {
        "first": Model(on_load=lambda *hooks: (reserving(*hooks), gate(*hooks))),
        "second": Model(on_load=reserving),
    }
    with running_server(models) as server:
        with connection_asking(server, "/generate", prompt="a"):
            wait_until(lambda: server.pool.status("first").state == "loading")
        assert server.http.get("/health").json()["status"] == "loading"
        gate.open()
        # There is room for the second model only if the first can be unloaded.
        wait_until(lambda: server.http.post("/generate", json={"prompt": "a", "model": "second"}).is_success)
        assert server.pool.loaded() == ["second"]


def test_gradios_client(server):
    with closing(gradio_client.Client(server.url, verbose=False, analytics_enabled=False)) as client:
        assert client.predict("a <b> 猫", api_name="/chat") == "a <b> 猫"
        assert client.predict(HELLO, max_tokens=3, api_name="/chat") == "Hel"
        seeded = {"prompt": "The red", "model": "qed", "seed": 3, "temperature": 1.5, "max_tokens": 9}
        assert (
            client.predict(**seeded, api_name="/complete")
            == server.post("/v1/completions", **seeded)["choices"][0]["text"]
        )
        for wrong, cause in (({"model": "nobody"}, "Choose one of"), ({"temperature": -1}, "temperature: Input")):
            with pytest.raises(AppError, match=cause):
                client.predict("a", **wrong, api_name="/chat")

        job = client.submit("a", "slow", 100_000, api_name="/complete")
        wait_until(lambda: len(job.outputs()) > 1)
        assert job.outputs()[1].startswith(job.outputs()[0] + "x")
        job.cancel()
        wait_until(lambda: metric(server, "requests_running", model="slow") == 0)


def test_metrics_count_every_way_of_using_an_engine(server):
    expected = {
        ("requests_total", "finished"): 6,
        ("requests_total", "cancelled"): 0,
        ("generated_tokens_total", None): 7 + 7 + 2 * 2,
        ("prompt_tokens_total", None): 2 + 3 + 1 + 1,
        ("scored_tokens_total", None): 3 + 2,
        ("first_token_seconds_count", None): 4,
    }

    def read():
        return {
            (name, outcome): metric(server, name, model="owner/base", **{"outcome": outcome} if outcome else {})
            for name, outcome in expected
        }

    def use(engine):
        list(engine.stream("abc"))
        list(engine.stream_many(["a", "b"], Sampling(max_tokens=2)))
        engine.score("abcd")

    async def use_from_a_thread():
        with free_ticket() as ticket:
            async with served(server.pool, "owner/base", ticket) as engine:
                await asyncio.to_thread(use, engine)

    before = read()
    server.post("/generate", prompt="ab", model="owner/base")
    asyncio.run(use_from_a_thread())
    server.post("/v1/completions", model="owner/base", prompt="abc", echo=True, logprobs=0, max_tokens=0)
    assert {key: value - before[key] for key, value in read().items()} == expected


def test_metrics_count_failures_and_refusals(server):
    def read():
        failed = metric(server, "requests_total", model="broken", outcome="failed")
        return failed, metric(server, "http_responses_total", route="generate", status="422")

    failed, refused = read()
    server.events("/generate", prompt="a", model="broken")
    server.http.post("/generate", json={})
    assert read() == (failed + 1, refused + 1)
    assert (metric(server, "model_loaded", model="broken"), metric(server, "model_loaded", model="missing")) == (1, 0)


def test_a_model_that_cannot_load_is_one_failed_request(server):
    failed = metric(server, "requests_total", model="missing", outcome="failed")
    assert server.http.post("/v1/completions", json={"model": "missing", "prompt": "a", "n": 3}).status_code == 503
    assert metric(server, "requests_total", model="missing", outcome="failed") == failed + 1


def test_a_text_scored_in_windows_is_one_request(server):
    text = "The quick brown fox" * 11
    score = Score(server.pool.catalog["parrot"], Text.measure(lambda: [text]), window=16)
    before = metric(server, "requests_total", model="parrot"), metric(server, "scored_tokens_total", model="parrot")
    asyncio.run(score.run(server.pool))
    assert (score.state, score.bytes) == ("finished", 209)
    assert metric(server, "requests_total", model="parrot") == before[0] + 1
    assert metric(server, "scored_tokens_total", model="parrot") == before[1] + 208


def test_the_history_is_by_whole_second_and_forgets():
    now = 0.0
    counters = Counters(lambda: now)
    counters.count_start("a")
    for now in (0.1, 0.9, 2.5, 3.5):  # noqa: B007
        counters.count_delta("a", Delta("", (1, 2)))
    assert counters.history()[-4:] == [0, 4, 0, 2]
    now = HISTORY_SECONDS + 3
    assert counters.history() == [2] + [0] * (HISTORY_SECONDS - 1)
