"""The load run's checks can fail."""

import asyncio
from collections import Counter
from dataclasses import replace

import httpx
import pytest
from prometheus_client.samples import Sample

from bench.load_checks import Level, Metrics, Observations, checks
from bench.load_clients import Case, Result, ask
from tests.api.server import running_server, scripted_models


@pytest.fixture(scope="module")
def url():
    with running_server(scripted_models()) as server:
        yield server.url


@pytest.mark.parametrize(
    ("model", "reference", "outcomes"),
    [
        ("parrot", "my word", ["answered", "answered", "left"]),
        ("parrot", "another", ["wrong text"] * 3),
        ("broken", "ab", ["error"] * 3),
        ("missing", "", ["refused"] * 3),
    ],
)
def test_a_client_judges_whole_streamed_and_abandoned_replies(url, model, reference, outcomes):
    body = {"model": model, "messages": [{"role": "user", "content": "my word"}]}
    case = Case(model, "/v1/chat/completions", body, reference)

    async def ask_each_way():
        async with httpx.AsyncClient(base_url=url, timeout=120) as http:
            return [(await ask(http, case, streams=way == 1, leaves=way == 2))[0].outcome for way in range(3)]

    assert asyncio.run(ask_each_way()) == outcomes


def counted(status="200", outcome="cancelled"):
    responses = Sample("terrarium_http_responses_total", {"status": status}, 1)
    return Metrics([responses, Sample("terrarium_requests_total", {"outcome": outcome, "model": "a"}, 1)])


def results(last):
    return [Result("a", "left", 1), *(Result(model, "answered", 1) for model in "bbbc"), *last]


EARLY = Level(1000, frozenset("ab"), 0)
HEAVY = Counter([("tokenize", "200"), ("hang", "stuck")])
SOUND = Observations(
    "abc",
    6,
    0,
    results([Result("b", "refused", 1)]),
    [],
    [EARLY, EARLY],
    [1000],
    Counter("a"),
    2,
    0,
    counted(),
    1,
    HEAVY,
    [0.1],
)


@pytest.mark.parametrize(
    ("fault", "failing"),
    [
        ({}, []),
        ({"results": results([Result("b", "error", 1)])}, ["answered or cleanly refused"]),
        ({"settling": [Result("b", "wrong text", 1)]}, ["nobody gets another's text", "memory is level"]),
        ({"metrics": counted(status="500")}, ["no 500 and no failed reply"]),
        ({"metrics": counted(outcome="finished")}, ["clients left in mid-reply"]),
        ({"unloads": Counter()}, ["the budget forced unloading"]),
        ({"results": results([Result("c", "refused", 1)])}, ["every model has a fair share"]),
        ({"levels": [EARLY, EARLY._replace(resident=1101)]}, ["memory is level"]),
        ({"levels": [EARLY, EARLY._replace(loaded=frozenset("a"))]}, ["memory is level"]),
        ({"left_running": 1}, ["no sequence is left running"]),
        ({"heavy": HEAVY + Counter([("import", "500")])}, ["heavy requests end cleanly"]),
        ({"peaks": [1000, 600_000_000]}, ["memory stays near its quiet level"]),
        ({"health_seconds": [0.1, 0.6]}, ["/health answers at once"]),
    ],
)
def test_each_fault_fails_its_check(fault, failing):
    assert [check.name for check in checks(replace(SOUND, **fault)) if not check.passed] == failing
