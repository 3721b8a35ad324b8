"""With an error in a load or a step, or no room for a model, only the requests concerned fail."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from engines import CatalogEntry, ReplicaLostError
from tests.api.server import running_server
from tests.page.site import Model, last_message
from tests.page.visitor import wait_until
from tests.support.models import GOLDEN, expected

POISON = [7, 7, 7]


@pytest.fixture(scope="module")
def faulty():
    models = {
        "parrot": Model(last_message),
        "flaky": Model("Loaded."),
        "large": Model("Large."),
        "other": Model("Other."),
    }
    with running_server(models, [CatalogEntry("qed", "qed", str(GOLDEN / "qed"))]) as server:
        yield server


def ask(server, model, prompt="a", **fields):
    return server.http.post("/v1/completions", json={"model": model, "prompt": prompt, **fields})


def text_in(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["text"]


@pytest.mark.parametrize("error", [OSError(28, "No space left on device", "/secret/cache"), MemoryError()])
def test_a_load_that_fails_takes_only_its_own_requests_with_it(faulty, error):
    may_fail = threading.Event()

    def fail(report, reserve):
        reserve(1000)
        assert may_fail.wait(120)
        raise error

    faulty.pool.unload("flaky")
    faulty.models["flaky"].on_load = fail
    with ThreadPoolExecutor() as clients:
        doomed = clients.submit(ask, faulty, "flaky")
        wait_until(lambda: faulty.pool.status("flaky").reserved_bytes)
        assert faulty.chat("meanwhile").choices[0].message.content == "meanwhile"
        may_fail.set()
    response = doomed.result()
    assert (response.status_code, "Retry-After" in response.headers) == (503, True)
    assert "did not load" in response.text
    assert "secret" not in response.text
    assert faulty.pool.status("flaky").reserved_bytes == 0
    faulty.models["flaky"].on_load = None
    assert text_in(ask(faulty, "flaky")) == "Loaded."


@pytest.fixture
def lose_replica(faulty, monkeypatch):
    """Makes the parrot fail as a dying replica does, at the given steps."""
    runner = faulty.engine("parrot").scheduler.runner

    def lose(*at):
        run, steps = runner.step, itertools.count(1)

        def step(segments):
            if next(steps) in at:
                raise ReplicaLostError("The replica stopped.")
            return run(segments)

        monkeypatch.setattr(runner, "step", step)

    return lose


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/chat"])
@pytest.mark.parametrize(("stream", "lost_at"), [(False, (4, 8)), (False, (4, 8, 12)), (True, (4,))])
def test_only_a_reply_of_which_nothing_was_sent_starts_again(faulty, lose_replica, route, stream, lost_at):
    lose_replica(*lost_at)
    request = {"model": "parrot", "messages": [{"role": "user", "content": "0123456789"}], "stream": stream}
    response = faulty.http.post(route, json=request)
    if lost_at == (4, 8):
        assert response.json().get("choices", [response.json()])[0]["message"]["content"] == "0123456789"
    else:
        assert (response.status_code, "The replica stopped." in response.text) == (200 if stream else 500, True)


@pytest.mark.parametrize("stream", [False, True])
def test_a_step_that_fails_spares_the_rest_of_its_batch(faulty, monkeypatch, stream):
    scheduler, want = faulty.engine("qed").scheduler, expected("qed")
    run, batches, under_way = scheduler.runner.step, [], threading.Event()

    def step(segments):
        batches.append([list(segment.ids) for segment in segments])
        if len(batches) == 5:
            under_way.set()
            wait_until(lambda: scheduler.waiting)
        if POISON in batches[-1]:
            raise RuntimeError("in /secret/kernel.py")
        return run(segments)

    scheduler.prefixes.clear()
    monkeypatch.setattr(scheduler.runner, "step", step)
    with ThreadPoolExecutor() as clients:
        bystander = clients.submit(
            ask, faulty, "qed", want["prompt"], temperature=0, repetition_penalty=1, max_tokens=24
        )
        assert under_way.wait(120)
        broken = ask(faulty, "qed", POISON, stream=stream)
    assert [len(batch) for batch in batches if POISON in batch] == [2, 1]
    assert (broken.status_code, "generation_failed" in broken.text) == (200 if stream else 500, True)
    assert "secret" not in broken.text
    assert text_in(bystander.result()) == want["greedy_text"]
    assert ask(faulty, "qed").status_code == 200
    wait_until(lambda: not scheduler.busy)
    assert scheduler.memory.taken == 0


def test_a_request_waits_for_room_while_models_that_are_loaded_answer(faulty):
    for name in ("large", "other"):
        faulty.models[name].on_load = lambda report, reserve: reserve(faulty.pool.memory_budget)
    with ThreadPoolExecutor() as clients:
        with faulty.pool.lease("large") as holding:
            holding.engine()
            waiting = clients.submit(ask, faulty, "other")
            wait_until(lambda: faulty.pool.status("other").state == "loading")
            assert faulty.chat("meanwhile").choices[0].message.content == "meanwhile"
            assert not waiting.done()
        assert text_in(waiting.result()) == "Other."
    assert faulty.pool.status("large").state == "unloaded"
