"""Work besides generation is bounded too, and ends when its client leaves."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from engines.decoding import schema
from hosting.admission import LARGE_BODIES, VISITOR_LARGE_BODIES
from hosting.counters import counters_of
from hosting.limits import Limits
from server.bodies import LARGE_BODY_BYTES
from tests.api.server import running_server, scripted_models
from tests.api.test_limits import BEHIND_PROXY, ENDLESS, connect, newcomer, wait_for_gate
from tests.page.visitor import wait_until

LONG = "x" * LARGE_BODY_BYTES


@pytest.fixture(scope="module")
def host():
    with running_server(scripted_models(), limits=Limits(stall_seconds=1, reply_tokens=0), **BEHIND_PROXY) as server:
        server.engine("slow")
        yield server


def is_closed(connection):
    try:
        return connection.recv(1) == b""
    except ConnectionResetError:
        return True


def test_long_texts_are_tokenized_one_at_a_time_and_only_for_those_who_stay(host, monkeypatch):
    engine, begun, may_end = host.engine("parrot"), [], threading.Event()
    encode = engine.encode

    def held(text, **options):
        if len(text) > len(LONG):
            begun.append(text[0])
            assert may_end.wait(60)
        return encode(text, **options)

    def tokenize(text):
        return host.http.post("/models/parrot/tokenize", json={"prompt": text}, headers=newcomer()).json()["count"]

    monkeypatch.setattr(engine, "encode", held)
    with ThreadPoolExecutor() as clients:
        first = clients.submit(tokenize, f"a{LONG}")
        wait_until(lambda: begun)
        with connect(host, "/models/parrot/tokenize", {"prompt": f"b{LONG}"}) as leaver:
            last = clients.submit(tokenize, f"c{LONG}")
            assert (tokenize("short"), host.http.get("/health").status_code, begun) == (5, 200, ["a"])
            leaver.shutdown(socket.SHUT_WR)
            assert is_closed(leaver)
        assert tokenize("short") == 5
        may_end.set()
        assert (first.result(), last.result(), begun) == (len(LONG) + 1, len(LONG) + 1, ["a", "c"])


@pytest.mark.parametrize(("one_visitor", "most"), [(True, VISITOR_LARGE_BODIES), (False, LARGE_BODIES)])
def test_only_so_many_large_bodies_are_held_and_small_ones_pass(host, one_visitor, most):
    headers = newcomer() if one_visitor else None
    with ExitStack() as connections:
        held = []
        for count in range(1, most + 2):
            held.append(connections.enter_context(connect(host, "/generate", ENDLESS | {"padding": LONG}, headers)))
            wait_for_gate(host, min(count, most), 0)
        assert host.http.post("/generate", json={"prompt": "a"}, headers=newcomer()).is_success
        wait_for_gate(host, most, 0)
        started = counters_of(host.pool).totals()["slow"].requests
        held[0].close()
        wait_until(lambda: counters_of(host.pool).totals()["slow"].requests == started + 1)
    wait_for_gate(host, 0, 0)


def test_a_schema_is_compiled_once_for_all_choices_and_a_client_that_leaves_ends_them(host, monkeypatch):
    compiled, matcher = [], schema.LLMatcher

    class Counted:
        grammar_from_json_schema = matcher.grammar_from_json_schema

        def __new__(cls, *arguments, **options):
            compiled.append(arguments)
            return matcher(*arguments, **options)

    monkeypatch.setattr(schema, "LLMatcher", Counted)
    endless_text = {"type": "json_schema", "schema": {"type": "string", "minLength": 5000}}
    fields = ENDLESS | {"prompt": list("abcdefgh"), "n": 16, "response_format": endless_text}
    started = counters_of(host.pool).totals().get("slow")
    with connect(host, "/v1/completions", fields):
        wait_for_gate(host, 4, 1)
    wait_for_gate(host, 0, 0)
    assert len(compiled) == 1
    assert counters_of(host.pool).totals()["slow"].requests - (started.requests if started else 0) <= 5


@pytest.mark.parametrize("sent", [b"", b"GET /health HTTP/1.1\r\nHost: loc"])
def test_a_connection_that_sends_no_request_is_closed(host, sent):
    with socket.create_connection(("127.0.0.1", host.http.base_url.port), timeout=60) as connection:
        connection.sendall(sent)
        assert is_closed(connection)


def test_a_body_that_only_trickles_is_a_408(host):
    with connect(host, "/generate", {"prompt": "x" * 1000}, withheld=1000) as connection:
        connection.settimeout(0.2)
        for _ in range(300):
            try:
                assert connection.recv(100).startswith(b"HTTP/1.1 408")
                return
            except TimeoutError:
                connection.sendall(b"x")
    pytest.fail("the server went on waiting")


def test_past_the_most_connections_the_oldest_idle_one_makes_room(monkeypatch):
    monkeypatch.setattr("server.connections.most_connections", lambda: 3)
    monkeypatch.setattr("hosting.admission.VISITOR_OPEN_CALLS", 1)
    with running_server(scripted_models(), **BEHIND_PROXY) as server, ExitStack() as opened:
        server.engine("slow")
        opened.enter_context(connect(server, "/generate", ENDLESS, busy := newcomer()))
        wait_for_gate(server, 1, 0)
        address = ("127.0.0.1", server.http.base_url.port)
        oldest, *_ = (opened.enter_context(socket.create_connection(address, timeout=20)) for _ in range(3))
        assert is_closed(oldest)
        assert server.http.get("/health", headers=newcomer()).status_code == 200
        assert server.http.get("/health", headers=busy).status_code == 429
        wait_for_gate(server, 1, 0)


@pytest.mark.parametrize(("method", "path"), [("GET", "/gradio_api/heartbeat/a"), ("POST", "/health"), ("POST", "/")])
def test_only_a_call_to_a_handler_may_have_a_large_body(host, method, path):
    assert host.http.request(method, path, content=LONG, headers=newcomer()).status_code == 413


def test_a_whole_response_holds_only_so_many_log_probabilities(host):
    fields = {"model": "parrot", "prompt": list("abcdefgh"), "n": 16, "logprobs": 20, "stop": "a"}
    refusal = host.http.post("/v1/completions", json=fields | {"max_tokens": 500}, headers=newcomer())
    assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "logprobs")
    assert host.http.post("/v1/completions", json=fields | {"max_tokens": 1}, headers=newcomer()).is_success
