"""Large inputs to the page's handlers: counted, bounded, and ended when their visitor leaves."""

import asyncio
import base64
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from hosting.limits import Limits
from hosting.offload import LARGE
from tests.page.caller import Caller
from tests.page.site import Gate, Model, serving
from tests.page.visitor import wait_until
from ui.chat.files import MAX_TURNS
from ui.kit import channel
from ui.kit.links import parse_link
from ui.kit.turn_view import TurnView

PAIR = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "*b*"}]


@pytest.fixture(scope="module")
def http():
    limits = Limits(running_requests=1, waiting_requests=0)
    with serving({"ant": Model()}, limits=limits) as page, httpx.Client(base_url=page.local_url, timeout=60) as http:
        yield http


@pytest.fixture(scope="module")
def chat(http):
    return Caller(http)


def file_of(messages):
    return {"name": "f.json", "data": base64.b64encode(json.dumps(messages).encode()).decode()}


def record(text, turns=1):
    return {"turns": [{"message": "a", "reply": {"model": "", "model_name": "", "text": text}}] * turns}


@pytest.fixture
def held(monkeypatch):
    """Drawing stays in its first turn until `held.open()`. `held.turns` has the turns that it began."""
    gate, render = Gate(None), TurnView.draw
    gate.turns = []

    def render_later(view, reply, *rest):
        if reply.text.startswith("held"):
            gate.turns.append(reply)
            gate(lambda progress: None, None)
        return render(view, reply, *rest)

    monkeypatch.setattr(TurnView, "draw", render_later)
    monkeypatch.setattr(channel, "_SLICE_SECONDS", 0)
    yield gate
    gate.open()


@pytest.mark.slow
def test_the_longest_chat_that_imports_can_be_opened_and_continued(chat):
    [imported] = chat.call("import", file_of(PAIR * MAX_TURNS))["chats"]
    drawn = chat.call("draw", {"turns": imported["turns"]})["drawings"]
    assert [turn["blocks"] for turn in drawn] == [["<p><em>b</em></p>\n"]] * MAX_TURNS
    update = chat.reply(conversation={"turns": imported["turns"]})
    assert update["turns"]["A"]["record"]["reply"]["text"] == "Hello."


@pytest.mark.slow
def test_an_import_of_50000_messages_is_refused_with_the_cause(chat):
    refusal = chat.call("import", file_of(PAIR * 25_000))["refusal"]
    assert refusal == "f.json: it has 25,000 turns, and the limit is 2,500. Split it."


def test_a_large_chat_counts_as_a_request_and_holds_up_no_small_one(http, chat, held):
    large = record("held" + " " * LARGE)
    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(chat.call, "draw", large)
        wait_until(lambda: held.turns)
        assert "busy" in chat.call("draw", large)["refusal"]
        assert chat.call("draw", record("small"))["drawings"][0]["blocks"] == ["<p>small</p>\n"]
        assert http.get("health").status_code == 200
        held.open()
        assert len(first.result()["drawings"]) == 1
    assert "drawings" in chat.call("draw", large)


def test_drawing_ends_when_its_visitor_leaves(http, chat, held):
    with httpx.Client(base_url=http.base_url) as impatient:
        leaver = Caller(impatient)
        impatient.timeout = 0.3
        with pytest.raises(httpx.ReadTimeout):
            leaver.call("draw", record("held", 50))
    wait_until(lambda: held.turns)
    http.get("health")  # by when the server has seen the connection close
    held.open()
    assert "drawings" in chat.call("draw", record("next in the queue"))
    assert len(held.turns) < 50


@pytest.mark.parametrize("data", [None, "id", ["id"], {"id": {"a": 1}, "message": 5}])
def test_a_call_with_any_data_gets_a_refusal(chat, data):
    assert "cannot read" in chat.call("reply", data)["refusal"]


def test_only_the_first_settings_of_a_huge_setup_are_read():
    pairs = iter([(f"temperatur{number}", "1") for number in range(1000)])
    assert len(parse_link(pairs).problems) == 100
    assert len(list(pairs)) == 900


@pytest.mark.slow
def test_a_preview_that_waits_for_a_load_ends_when_its_visitor_leaves(monkeypatch):
    class LeftError(Exception):
        pass

    def leave(line):
        if line == ":":
            raise LeftError

    async def never_loaded(lease):
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    ended = threading.Event()
    monkeypatch.setattr(channel, "HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr("ui.playground.tab.loaded", never_loaded)
    with serving({"ant": Model()}) as page, httpx.Client(base_url=page.local_url, timeout=60) as http:
        with pytest.raises(LeftError):
            Caller(http).call("preview", {"conversation": {}, "message": "Hi"}, leave)
        assert ended.wait(30)
