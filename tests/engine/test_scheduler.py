"""Batching, chunking, cancelling and prefix reuse, stepped by hand, and the same through the compute loop."""

import asyncio
import threading
import time
import weakref
from functools import partial
from types import SimpleNamespace

import pytest

from engines import GenerationError, NotEnoughMemoryError, Sampling, load
from engines.decoding.scheduler import CHUNK, MAX_RUNNING, SHARED_CHUNK
from tests.support.models import GOLDEN, expected, greedy, text_of
from tests.support.scripted import ScriptedState, scripted_engine
from tests.support.stepping import Client, step


def wait_until_idle(engine):
    while engine.scheduler.busy:
        time.sleep(0.001)


@pytest.fixture
def engine():
    return scripted_engine("echo", lambda prompt: prompt[0] * 400)


def test_a_newcomer_joins_the_batch_and_a_long_prompt_stalls_nobody(engine):
    talking = Client(engine, "a")
    step(engine, 3)
    long, short = Client(engine, "b" * 1500), Client(engine, "cc")
    step(engine, 4)
    assert (talking.text, long.text, short.text) == ("a" * 7, "", "ccc")
    assert engine.scheduler.runner.steps == 7
    step(engine)
    assert long.text == "b" * 400


def test_requests_past_the_batch_wait_their_turn(engine):
    clients = [Client(engine, "a", max_tokens=2) for _ in range(MAX_RUNNING + 3)]
    step(engine, 1)
    assert (engine.activity().running, engine.activity().waiting) == (MAX_RUNNING, 3)
    step(engine)
    assert {client.text for client in clients} == {"aa"}


def test_cancelling_takes_effect_before_the_next_step_and_keeps_the_work_done(engine):
    decoding, prefilling = Client(engine, "a"), Client(engine, "b" * 1500)
    step(engine, 2)
    waiting = Client(engine, "c")
    for client in (decoding, prefilling, waiting):
        client.job.cancelled = True
    step(engine)
    assert (engine.scheduler.runner.steps, decoding.text, waiting.text) == (2, "aa", "")
    again = Client(engine, "b" * 1500, max_tokens=1)
    step(engine)
    assert 0 < again.deltas[-1].usage.cached_tokens <= 2 * CHUNK


def test_the_next_turn_prefills_only_what_is_new():
    engine = scripted_engine("chat", "Hello")
    chat = [{"role": "user", "content": "a" * 500}]
    *_, first = engine.stream(chat)
    chat += [{"role": "assistant", "content": "Hello"}, {"role": "user", "content": "More"}]
    *_, second = engine.stream(chat)
    assert (first.usage.cached_tokens, second.usage.cached_tokens) == (0, first.usage.prompt_tokens + len("Hello"))


def test_the_least_recently_used_prefix_goes_first(engine):
    engine.scheduler.prefixes.budget = 250  # a scripted state takes a byte a token
    cached = []
    for letter in "abacab":
        client = Client(engine, letter * 100, max_tokens=1)
        step(engine)
        cached.append(client.deltas[-1].usage.cached_tokens)
    assert cached == [0, 0, 99, 0, 99, 0]
    assert engine.activity().cache_bytes == 200


def test_a_finished_job_holds_no_state(engine):
    """Jobs wait in reference cycles for the garbage collector; with their state, that came to gigabytes."""
    engine.scheduler.prefixes.budget = 0
    client = Client(engine, "a", max_tokens=3)
    step(engine, 1)
    state = weakref.ref(client.job.state)
    step(engine)
    assert state() is None


def test_carry_is_never_rewound():
    engine, ids = load(GOLDEN / "aetheris"), expected("aetheris")["prompt_ids"]
    list(engine.stream(ids, greedy()))
    *_, last = engine.stream([*ids[:10], 1, 2, 3], greedy(1))
    assert last.usage.cached_tokens == 0


def test_one_failure_leaves_the_rest_of_the_batch(monkeypatch):
    def reserve(state, length):
        if length > 20:
            raise MemoryError

    monkeypatch.setattr(ScriptedState, "reserve", reserve)
    engine = scripted_engine("mixed", lambda prompt: "ok\0" if prompt == "nan" else "fine")
    broken, large, sound = Client(engine, "nan"), Client(engine, "x" * 30), Client(engine, "good")
    step(engine)
    assert (broken.text, type(broken.items[-1])) == ("ok", GenerationError)
    assert type(large.items[-1]) is NotEnoughMemoryError
    assert (sound.text, sound.deltas[-1].finish_reason) == ("fine", "stop")


def test_a_failed_step_fails_its_requests_and_a_later_try_succeeds(engine, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(engine.scheduler.runner, "step", lambda segments: 1 / 0)
        with pytest.raises(GenerationError, match="ZeroDivisionError"):
            list(engine.stream("a"))
    assert text_of(engine.stream("a", Sampling(max_tokens=2))) == "aa"


def test_a_step_that_one_sequence_breaks_fails_that_one_alone(monkeypatch):
    engine, want = load(GOLDEN / "qed"), expected("qed")
    run, poison = engine.scheduler.runner.step, 7

    def step_or_fail(segments):
        logits = run(segments)  # so that every state has moved on
        return 1 / 0 if any(list(ids) == [poison] * 3 for _, ids, *_ in segments) else logits

    monkeypatch.setattr(engine.scheduler.runner, "step", step_or_fail)
    sound = Client(engine, want["prompt"], temperature=0, repetition_penalty=1.0, max_tokens=24)
    step(engine, 5)
    echoing, broken = Client(engine, want["ids"][:50], prompt_logprobs=0, max_tokens=1), Client(engine, [poison] * 3)
    engine.scheduler.chunk = 30
    step(engine)
    assert [type(item) for item in broken.items] == [GenerationError]
    assert sound.text == want["greedy_text"]
    echoed = [token.logprob for token in echoing.deltas[0].prompt_logprobs]
    assert echoed == pytest.approx(engine.score(want["ids"][:50]), abs=1e-4)


def test_a_panic_in_a_step_leaves_the_model_running(engine, monkeypatch):
    class Panic(BaseException): ...

    def panic(segments):
        raise Panic

    with monkeypatch.context() as patch:
        patch.setattr(engine.scheduler.runner, "step", panic)
        with pytest.raises(GenerationError, match="Panic"):
            list(engine.stream("a"))
    assert text_of(engine.stream("a", Sampling(max_tokens=2))) == "aa"


def test_a_reader_that_stalls_holds_neither_a_place_nor_state(engine):
    stalled = engine.stream("a")
    next(stalled)
    wait_until_idle(engine)
    assert engine.activity().running == 0
    assert text_of(stalled) == "a" * 399


def test_models_share_the_loop_by_time_so_a_long_prompt_slows_another_model_by_half(monkeypatch):
    """On a clock that only steps move, by one second a row."""
    reading, talking = scripted_engine("reading", "x"), scripted_engine("talking", "y" * 400)
    clock, steps, both_submitted = [0], [], threading.Event()
    monkeypatch.setattr("engines.decoding.loop.time", SimpleNamespace(perf_counter=lambda: clock[0]))

    def timed(name, run, segments):
        both_submitted.wait()
        steps.append((name, rows := sum(len(segment.ids) for segment in segments)))
        clock[0] += rows
        return run(segments)

    for engine, prompt in ((reading, "b" * 2000), (talking, "a")):
        engine.scheduler.runner.step = partial(timed, engine.info.id, engine.scheduler.runner.step)
        Client(engine, prompt)
        engine.scheduler.loop.wake(engine.scheduler)
    both_submitted.set()
    wait_until_idle(reading)
    talked = [index for index, (name, _) in enumerate(steps) if name == "talking"]
    between = [rows for name, rows in steps[talked[0] : talked[-1]] if name == "reading"]
    assert max(between) == SHARED_CHUNK
    assert sum(between) == pytest.approx(len(talked), abs=2 * SHARED_CHUNK)


def gated_engine():
    """Each step waits for a permit."""
    engine, permits = scripted_engine("gated", "x" * 400), threading.Semaphore(0)
    run = engine.scheduler.runner.step
    engine.scheduler.runner.step = lambda segments: permits.acquire(timeout=60) and run(segments)
    return engine, permits


def test_closing_a_stream_ends_the_work_within_a_step():
    engine, permits = gated_engine()
    stream = engine.stream("a")
    permits.release()
    next(stream)
    stream.close()
    permits.release(500)
    wait_until_idle(engine)
    assert engine.scheduler.runner.steps <= 2


@pytest.mark.parametrize("method", ["astream", "ascore"])
def test_cancelling_a_task_during_prefill_ends_the_work_within_a_step(method):
    engine, permits = gated_engine()

    async def leave_early():
        task = asyncio.ensure_future(anext(getattr(engine, method)("a" * 2000)))
        while not engine.activity().running:
            await asyncio.sleep(0.001)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(leave_early())
    permits.release(500)
    wait_until_idle(engine)
    assert engine.scheduler.runner.steps == 1


def test_models_take_turns_and_the_async_forms_match():
    engines = {name: load(GOLDEN / name) for name in ("qed", "aetheris", "symbio")}

    async def run(name):
        engine, want = engines[name], expected(name)
        deltas = [delta async for delta in engine.astream(want["prompt"], greedy())]
        assert text_of(deltas) == want["greedy_text"]
        assert 0 < deltas[-1].timings.first_token_seconds < deltas[-1].timings.total_seconds
        scores = [token.logprob async for chunk in engine.ascore(want["ids"], start=9) for token in chunk]
        assert scores == pytest.approx(engine.score(want["ids"])[8:], abs=1e-4)

    async def run_all():
        await asyncio.gather(*map(run, engines))

    asyncio.run(run_all())


def test_prompt_logprobs_span_chunks_and_ignore_the_cache():
    engine, ids = load(GOLDEN / "qed"), expected("qed")["ids"][:50]
    engine.scheduler.chunk = 7
    list(engine.stream(ids, greedy(1)))
    (delta,) = engine.stream(ids, greedy(1, prompt_logprobs=0))
    assert [token.logprob for token in delta.prompt_logprobs] == pytest.approx(engine.score(ids), abs=1e-4)


def test_closing_an_engine_fails_its_requests(engine):
    client = Client(engine, "a")
    step(engine, 1)
    engine.close()
    assert "unloaded" in str(client.items[-1])
    with pytest.raises(GenerationError, match="unloaded"):
        engine.stream("a")
