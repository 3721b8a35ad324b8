"""Waiting and being refused on the page. The server has one place, and room for two in line."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from hosting.counters import counters_of
from hosting.limits import Limits
from tests.api.server import running_server
from tests.api.test_limits import BEHIND_PROXY, connect, newcomer, wait_for_gate
from tests.page.comparer import Comparer
from tests.page.player import Player
from tests.page.site import Model, last_message
from tests.page.test_evaluate import Desk

TOKENS = 300


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = {
        "parrot": Model(last_message),
        "wordy": Model("word " * 200),
    }
    limits = Limits(running_requests=1, waiting_requests=2, reply_tokens=TOKENS, body_bytes=50_000, upload_bytes=1000)
    with running_server(models, limits=limits, data_dir=tmp_path_factory.mktemp("votes"), **BEHIND_PROXY) as server:
        yield server


@pytest.fixture
def visitor(new_visitor):
    return new_visitor(extra_http_headers=newcomer())


@pytest.fixture
def crowd(server):
    """`crowd(n)` adds n other visitors' requests, which go on until `crowd.leave()`."""
    runner = server.engine("wordy").scheduler.runner
    with ExitStack() as connections:

        def add(count):
            runner.seconds_per_step = 0.3
            counters = counters_of(server.pool)
            present = counters.slots_taken + counters.queued
            for in_line in range(present, present + count):
                connections.enter_context(connect(server, "/generate", {"model": "wordy", "prompt": "a"}))
                wait_for_gate(server, 1, in_line)

        def leave():
            connections.close()
            runner.seconds_per_step = 0

        add.leave = leave
        yield add
        leave()
    wait_for_gate(server, 0, 0)


@pytest.mark.slow
def test_chat_shows_the_line_and_a_refusal_loses_nothing(server, visitor, crowd):
    visitor.open(server.url).ask("First")
    crowd(2)
    visitor.send("Second")
    expect(visitor.turns.last).to_contain_text("you are number 2 in line")
    visitor.button("Stop").click()
    visitor.wait_for_end(2, "Stopped")
    wait_for_gate(server, 1, 1)

    crowd(1)
    visitor.send("Third")
    expect(visitor.refusal).to_contain_text("the queue is full")
    expect(visitor.box).to_have_value("Third")
    expect(visitor.messages).to_have_text(["First", "Second"])

    crowd.leave()
    wait_for_gate(server, 0, 0)
    crowd(1)
    visitor.box.press("Enter")
    expect(visitor.turns.last).to_contain_text("you are next in line")
    crowd.leave()
    visitor.wait_for_end(3, "Finished")
    expect(visitor.replies.last).to_have_text("Third")

    visitor.choose("wordy")
    visitor.ask("Go on")
    expect(visitor.turns.last).to_contain_text(f"This server ends a reply after {TOKENS} tokens.")

    visitor.send("x" * 60_000)
    expect(visitor.refusal).to_contain_text("over the limit")
    expect(visitor.box).to_have_value("x" * 60_000)
    expect(visitor.turns).to_have_count(4)

    crowd(1)
    visitor.send("Bye")
    expect(visitor.turns.last).to_contain_text("you are next in line")  # its stream is open
    wait_for_gate(server, 1, 1)
    visitor.page.close()
    wait_for_gate(server, 1, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("query", "second"), [("", "number 2"), ("&show=blind", "next")])
def test_compare_waits_or_is_refused_as_a_whole(server, visitor, crowd, query, second):
    page = Comparer(visitor, server.url, query)
    crowd(3)
    page.send("Hello")
    expect(page.refusal).to_contain_text("the queue is full")
    expect(page.box).to_have_value("Hello")
    crowd.leave()
    wait_for_gate(server, 0, 0)

    crowd(1)
    page.box.press("Enter")
    expect(page.a.turns).to_contain_text("you are next in line")
    expect(page.b.turns).to_contain_text(f"you are {second} in line")
    crowd.leave()
    page.a.wait_for_end(1, "Finished|Reached")
    page.b.wait_for_end(1, "Finished|Reached")


@pytest.mark.slow
def test_the_playground_and_evaluate_wait_their_turn(server, visitor, crowd):
    player = Player(visitor, server.url, "model=wordy")
    crowd(1)
    player.write("Once")
    expect(player.tab).to_contain_text("you are next in line")
    crowd.leave()
    player.wait_for_end("Reached")

    desk = Desk(visitor, server.url, ("parrot", "wordy"), {})
    crowd(3)
    desk.start("Some text")
    expect(desk.problem).to_contain_text("the queue is full")
    expect(desk.field).to_have_value("Some text")
    crowd.leave()
    wait_for_gate(server, 0, 0)
    crowd(1)
    desk.start()
    expect(desk.root).to_contain_text("you are next in line")
    crowd.leave()
    expect(desk.start_button).to_be_visible()
    expect(desk.scores).to_have_count(2)


@pytest.mark.slow
def test_choosing_a_model_counts_as_a_request_only_if_it_starts_a_load(serve, new_visitor):
    models = {name: Model() for name in ("first", "second")}
    visitor = new_visitor().open(serve(models, limits=Limits(requests_per_minute=1)))
    expect(visitor.card).to_contain_text("Parameters")
    visitor.choose("second")
    expect(visitor.card).to_contain_text("the limit of 1 a minute")
    assert models["second"].engine is None
    visitor.choose("first")
    expect(visitor.card).to_contain_text("Parameters")
    expect(visitor.card).not_to_contain_text("a minute")
