"""A crowded public server, as API clients and callers of Gradio's endpoints meet it."""

import itertools
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import gradio_client
import httpx
import openai
import pytest
from gradio_client.exceptions import AppError

from engines import Progress
from hosting.counters import counters_of
from hosting.limits import OFF, Limits
from tests.api.server import HELLO, running_server, scripted_models
from tests.api.test_operations import metric
from tests.page.site import Gate, Model, serving
from tests.page.visitor import wait_until

ENDLESS = {"model": "slow", "prompt": "a", "max_tokens": 100_000}
SHORT = {"model": "parrot", "prompt": "a", "messages": HELLO, "max_tokens": 2}
ROUTES = ["/v1/chat/completions", "/v1/completions", "/generate", "/chat"]
BEHIND_PROXY = {"trusted_proxies": ("127.0.0.1",)}
_addresses = (f"198.51.100.{number}" for number in itertools.count(1))


def newcomer():
    return {"X-Forwarded-For": next(_addresses)}


def connect(server, path, fields, headers=None, *, withheld=0):
    """Sends a request, less its last `withheld` bytes, and reads nothing."""
    body = json.dumps(fields).encode()
    lines = {"Host": "localhost", "Content-Length": len(body), **(headers or newcomer())}
    head = f"POST {path} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in lines.items())
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(30)
    connection.connect(("127.0.0.1", server.http.base_url.port))
    connection.sendall(f"{head}\r\n".encode() + body[: len(body) - withheld])
    return connection


def wait_for_gate(server, taken, in_line):
    counters = counters_of(server.pool)
    wait_until(lambda: (counters.slots_taken, counters.queued) == (taken, in_line))


def scrape(server, name, **labels):
    server.http.headers.update(newcomer())
    return metric(server, name, **labels)


@pytest.fixture(scope="module")
def small():
    limits = Limits(
        running_requests=2,
        waiting_requests=2,
        requests_per_minute=5,
        reply_tokens=OFF,
        body_bytes=5000,
        upload_bytes=1000,
    )
    with running_server(scripted_models(), limits=limits, **BEHIND_PROXY) as server:
        server.engine("slow")  # or the first request for it would lend its place during the load
        yield server


@pytest.fixture
def occupy(small):
    """Starts a reply that goes on until the test ends, and waits for the gate to show these counts."""
    with ExitStack() as connections:

        def start(taken, in_line, headers=None, **fields):
            connection = connections.enter_context(connect(small, "/v1/completions", ENDLESS | fields, headers))
            wait_for_gate(small, taken, in_line)
            return connection

        yield start
    wait_for_gate(small, 0, 0)


def test_a_full_line_is_a_503_before_any_stream_starts(small, occupy):
    for counts in ((1, 0), (2, 0), (2, 1), (2, 2)):
        occupy(*counts)
    refused = scrape(small, "refusals_total", reason="full")
    for path, stream in itertools.product(ROUTES, (False, True)):
        response = small.http.post(path, json={**SHORT, "stream": stream}, headers=newcomer())
        assert (response.status_code, response.headers["retry-after"]) == (503, "5")
        assert "the queue is full" in response.text
        assert response.headers["connection"] == "close"
    assert scrape(small, "refusals_total", reason="full") == refused + 8
    assert [scrape(small, name) for name in ("places", "places_taken", "requests_in_line")] == [2, 2, 2]
    assert small.post("/decode", model="slow", token_ids=[104, 105]) == {"text": "hi"}
    assert small.http.post("/decode", json={"model": "short", "token_ids": [104]}).status_code == 503
    assert small.pool.status("short").state == "unloaded"
    client = gradio_client.Client(small.url, verbose=False, analytics_enabled=False, headers=newcomer())
    with closing(client), pytest.raises(AppError, match="the queue is full"):
        client.predict("Hello", api_name="/chat")


def test_leaving_frees_a_position_and_the_next_in_line_is_served(small, occupy):
    first, _, impatient = occupy(1, 0), occupy(2, 0), occupy(2, 1)
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(small.http.post, "/chat", json={"messages": HELLO}, headers=newcomer())
        wait_for_gate(small, 2, 2)
        impatient.close()
        wait_for_gate(small, 2, 1)
        assert not reply.done()
        first.close()
        assert reply.result().json()["message"]["content"] == "Hello"
    assert scrape(small, "line_seconds_sum") > 0


def test_one_visitor_leaves_room_for_others_however_many_replies_they_ask_for(small, occupy):
    greedy = newcomer()
    occupy(1, 1, greedy, n=16)
    refusal = small.http.post("/v1/completions", json=SHORT, headers=greedy)
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (429, "rate_limit_exceeded")
    reply = small.http.post("/v1/chat/completions", json={"messages": HELLO, "n": 3}, headers=newcomer()).json()
    assert [choice["message"]["content"] for choice in reply["choices"]] == ["Hello"] * 3


def test_a_gradio_client_that_leaves_the_line_frees_its_position(small, occupy):
    occupy(1, 0), occupy(2, 0)
    event = small.http.post("/gradio_api/call/chat", json={"data": ["Hello", *[None] * 4]}, headers=newcomer()).json()
    with small.http.stream("GET", f"/gradio_api/call/chat/{event['event_id']}"):
        wait_for_gate(small, 2, 1)
    wait_for_gate(small, 2, 0)


def test_a_call_that_skips_gradios_queue_keeps_no_place(small):
    data = ["a", "slow", 100_000, None, None]
    assert small.http.post("/gradio_api/run/complete", json={"data": data}, headers=newcomer()).is_success
    wait_for_gate(small, 0, 0)


def test_the_rate_follows_the_address_that_the_proxy_saw(small):
    def ask(forwarded):
        return small.chat(extra_headers={"X-Forwarded-For": forwarded})

    def ask_until_refused():
        for number in range(1, 50):  # neither a claim of the client's own nor another address in its /64 helps
            ask(f"192.0.2.{number}, 2001:db8::{number}, 127.0.0.1")

    with pytest.raises(openai.RateLimitError, match="5 a minute") as refusal:
        ask_until_refused()
    assert 1 <= int(refusal.value.response.headers["retry-after"]) <= 12
    assert ask("2001:db8:0:1::1").choices


def test_a_forwarded_address_from_an_unknown_peer_is_ignored():
    with running_server(
        scripted_models(), limits=Limits(requests_per_minute=1), trusted_proxies=("10.0.0.1",)
    ) as server:
        assert [server.http.post("/chat", json=SHORT, headers=newcomer()).status_code for _ in "ab"] == [200, 429]


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    "path",
    [
        "/generate",
        "/login",
        *(f"/gradio_api/{end}" for end in ("queue/join", "call/chat", "run/chat", "component_server")),
    ],
)
def test_a_large_body_is_a_413_wherever_it_is_sent(small, path, chunked):
    body = json.dumps({"data": ["x" * 7000]}).encode()
    response = small.http.post(path, content=iter([body[:4000], body[4000:]]) if chunked else body, headers=newcomer())
    assert (response.status_code, "over the limit" in response.text) == (413, True)


@pytest.mark.parametrize("end", ["upload", "upload/", "process_recording", "component_server"])
def test_gradio_is_given_no_file_to_store(small, end):
    response = small.http.post(f"/gradio_api/{end}", files={"files": b"hello"}, headers=newcomer())
    assert response.status_code == 413


def test_gradios_endpoints_have_a_rate_that_spares_static_files(small):
    headers, event = newcomer(), {"event_id": "x" * 6000}
    responses = (small.http.post("/gradio_api/reset", json=event, headers=headers) for _ in range(200))
    refusal = next(response for response in responses if not response.is_success)
    assert (refusal.status_code, int(refusal.headers["retry-after"]) >= 1) == (429, True)
    assert all(small.http.get("/static/img/logo.svg", headers=headers).is_success for _ in range(40))
    assert small.http.post("/gradio_api/reset", json=event, headers=newcomer()).is_success


@pytest.fixture(scope="module")
def hasty():
    models = scripted_models() | {"fast": Model("x" * 100_000, {"context_length": 200_000})}
    limits = Limits(running_requests=1, wait_seconds=1, stall_seconds=2, reply_tokens=5000)
    with running_server(models, limits=limits, **BEHIND_PROXY) as server:
        server.engine("slow")  # or the first request for it would lend its place during the load
        yield server


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("items", [[{}] * 20_001, [0] * 200_001], ids=["objects", "numbers"])
def test_a_gradio_call_of_very_many_parts_is_a_413_unless_they_are_text(hasty, items, encoding):
    def send(data):
        body = json.dumps({"event_id": "x", "path": "\\", "quote": '"', "data": data}).encode(encoding)
        headers = {"Content-Type": "application/json", **newcomer()}
        return hasty.http.post("/gradio_api/reset", content=body, headers=headers)

    assert (send(items).status_code, send(json.dumps(items)).status_code) == (413, 200)


def test_a_long_wait_ends_in_a_503(hasty):
    with connect(hasty, "/generate", ENDLESS):
        wait_for_gate(hasty, 1, 0)
        response = hasty.http.post("/v1/completions", json={**SHORT, "stream": True})
        assert (response.status_code, response.json()["error"]["code"]) == (503, "server_busy")
        assert "no slot came free" in response.text
        wait_for_gate(hasty, 1, 0)
    wait_for_gate(hasty, 0, 0)


def test_a_slow_load_keeps_nobody_from_a_loaded_model(hasty):
    hasty.models["owner/base"].on_load = download = Gate(Progress("downloading"))
    with ThreadPoolExecutor() as threads:
        try:
            reply = threads.submit(hasty.post, "/generate", model="owner/base", prompt="Hello")
            wait_for_gate(hasty, 0, 1)
            assert hasty.chat().choices[0].message.content == "Hello"
        finally:
            download.open()
        assert reply.result()["text"] == " world"


def test_a_reply_ends_at_the_token_limit(hasty):
    reply = hasty.chat(model="fast", max_tokens=100_000)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (5000, "length")
    assert hasty.chat(model="fast").usage.completion_tokens == 512


def test_a_reader_who_stalls_is_dropped_and_others_go_on(hasty):
    stalls = counters_of(hasty.pool).refusals["stall"]
    # Each event repeats the text so far, which comes to more than the sockets' buffers hold.
    with connect(hasty, "/generate", {**ENDLESS, "model": "fast", "stream": True}) as connection:
        wait_until(lambda: counters_of(hasty.pool).refusals["stall"] > stalls)
        wait_for_gate(hasty, 0, 0)
        assert hasty.chat().choices[0].message.content == "Hello"
        assert b'"done"' not in connection.makefile("rb").read()


def test_a_body_that_stops_arriving_is_a_408(hasty):
    with connect(hasty, "/gradio_api/queue/join", SHORT, withheld=1) as connection:
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 408")


def test_an_event_whose_answers_nobody_reads_is_ended(hasty):
    cancelled = scrape(hasty, "requests_total", model="slow", outcome="cancelled")
    hasty.post("/gradio_api/call/complete", data=["a", "slow", 5000, None, None])
    wait_until(lambda: scrape(hasty, "requests_total", model="slow", outcome="cancelled") > cancelled)
    wait_for_gate(hasty, 0, 0)


def test_a_full_gradio_queue_is_a_503(monkeypatch):
    monkeypatch.setattr("gradio.queueing.Queue.get_events", lambda queue: None)  # as if every worker were busy
    with running_server(scripted_models(), limits=Limits(running_events=2)) as server:
        event = {"data": ["Hello", *[None] * 4]}
        responses = [server.http.post("/gradio_api/call/chat", json=event) for _ in range(3)]
        assert [response.status_code for response in responses] == [200, 200, 503]
        assert responses[-1].headers["retry-after"] == "5"


def test_gradio_does_not_keep_what_a_client_sent():
    with serving({"chat": Model()}, limits=Limits(stall_seconds=1)) as page:

        def kept():
            states = {name: state.config_values.copy() for name, state in page.state_holder.session_data.copy().items()}
            queue = page._queue
            return repr(
                [
                    states,
                    *map(dict, (page.pending_diff_streams, queue.event_analytics)),
                    *queue.pending_event_ids_session,
                ]
            )

        [chat] = (index for index, handler in page.fns.items() if handler.api_name == "chat")
        for route, session in itertools.product(("queue/join", "run/chat"), ("short", "plum" * 100)):
            event = {"data": ["plum", *[None] * 4], "fn_index": chat, "session_hash": session}
            assert httpx.post(f"{page.local_url}gradio_api/{route}", json=event, timeout=60).is_success
        wait_until(lambda: "plum" not in kept() and not page.pending_diff_streams)
