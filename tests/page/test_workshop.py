"""What the Workshop lets whom do, and what the API and the commands make of a run. No browser."""

import asyncio
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from cli.evaluating import choose_models
from cli.serve import read_settings
from engines import EngineError, Finding
from evaluation import checkups
from evaluation.runs import Evaluation
from evaluation.steps import spread
from hosting.admission import Admission
from hosting.counters import Counters
from hosting.limits import Limits
from tests.page.caller import Caller
from tests.page.site import Model, pool_of, serving_sources
from tests.support.models import GOLDEN
from ui import build_page
from ui.workshop.additions import Addition


@pytest.fixture
def run(tmp_path):
    folder = shutil.copytree(GOLDEN / "qed", tmp_path / "run", ignore=shutil.ignore_patterns("expected.*"))
    shutil.copy(folder / "QED-Base-v2.pt", folder / "step_9.pt")
    (folder / "QED-Base-v2.pt").rename(folder / "step_10.pt")
    return folder


@pytest.mark.parametrize(
    ("arguments", "environment", "handlers"),
    [
        ([], {}, 1),
        (["--host", "0.0.0.0"], {}, 0),
        (["--share"], {}, 0),
        (["--host", "127.0.0.1"], {"SPACE_ID": "a/b"}, 0),
    ],
)
def test_only_a_private_page_has_a_handler_that_adds(arguments, environment, handlers):
    page = build_page(pool_of({"a": Model()}), read_settings(arguments, environment))  # built, but never served
    assert ("add" in page.channel.handlers) == handlers


def test_a_request_from_elsewhere_adds_nothing():
    with serving_sources(GOLDEN / "qed") as (url, pool), httpx.Client(base_url=url, timeout=60) as client:

        def add(headers):
            return str(Caller(client).call("add", {"source": str(GOLDEN / "symbio")}, headers=headers))

        for headers in (
            {"X-Forwarded-For": "127.0.0.1"},
            {"Forwarded": "for=127.0.0.1"},
            {"Host": "host.docker.internal"},
            {"Origin": "http://localhost:1"},
        ):
            assert "only on the machine that runs Terrarium" in add(headers)
            assert "symbio" not in pool.catalog
        assert "is now in every list" in add({})


@pytest.mark.parametrize("source", ["", "x" * 300, "x" * 1001, "~no such user/x", "a\0b", "no such folder"])
def test_a_bad_source_is_refused(source):
    pool = pool_of({"a": Model()})
    with pytest.raises(EngineError):
        Addition(pool, source).complete()
    assert [entry.id for entry in pool.catalog] == ["a"]


def test_the_api_follows_a_run(run):
    with serving_sources(run) as (url, _):

        def complete(model):
            return httpx.post(f"{url}v1/completions", json={"model": model, "prompt": "a", "max_tokens": 1}, timeout=60)

        assert complete("run").json()["model"] == "run@10"
        shutil.copy(run / "step_10.pt", run / "step_11.pt")
        assert complete("run@11").is_success
        (run / "step_11.pt").rename(run / "step_12.pt")
        assert complete("run").json()["model"] == "run@12"
        assert "run@9, run@10, run@12" in json.dumps(complete("run@11").json())


def test_a_command_takes_every_step_of_a_run(run, tmp_path):
    def chosen(*sources, **given):
        return [entry.id for entry in choose_models({"model": tuple(map(str, sources)), **given})[1]]

    twin = shutil.copytree(run, tmp_path / "other/run")
    assert chosen(run, "gpt2", twin, run) == ["run@9", "run@10", "gpt2", "run-2@9", "run-2@10"]
    assert chosen(run / "step_9.pt") == ["step_9"]
    (catalog := tmp_path / "catalog.toml").write_text('[models.mine]\nsource = "run"')
    assert chosen("mine", catalog=catalog) == ["mine@9", "mine@10"]
    assert chosen("mine@9", catalog=catalog) == ["mine@9"]
    assert chosen(catalog=catalog) == ["mine@10"]


def test_a_long_run_is_thinned_evenly():
    assert spread(range(101), 5) == [0, 25, 50, 75, 100]


def test_a_stopped_checkup_keeps_its_turn_until_its_check_ends(monkeypatch):
    inside, finish, pool = threading.Event(), threading.Event(), pool_of({"a": Model()})

    def slow_checks(engine, entry, text):
        inside.set()
        assert finish.wait(30)
        yield Finding("slow", "Slow", "pass", text)

    async def two_visitors(examiner):
        first, second = (checkups.Checkup(pool.catalog["a"], text, pool, examiner) for text in "12")
        evaluation = Evaluation(pool, [first])
        async for _ in evaluation.follow(0.01):
            if inside.is_set():
                evaluation.stop()
        async for _ in Evaluation(pool, [second]).follow(0.01):
            if second.state == "running" and not finish.is_set():
                assert not second.begun
                finish.set()
        return [(checkup.state, len(checkup.findings)) for checkup in (first, second)]

    monkeypatch.setattr(checkups, "check_engine", slow_checks)
    with ThreadPoolExecutor(1) as examiner:
        assert asyncio.run(two_visitors(examiner)) == [("stopped", 0), ("finished", 1)]
    pool.close()


def test_a_checkup_that_waits_for_another_keeps_no_place_from_a_reply():
    counters, finish, pool = Counters(), threading.Event(), pool_of({"a": Model()})
    gate, places_taken = Admission(Limits(running_requests=1), counters, public=True), []

    async def wait_and_run(examiner):
        examiner.submit(finish.wait, 30)  # another visitor's checkup
        checkup = checkups.Checkup(pool.catalog["a"], None, pool, examiner)
        async for _ in Evaluation(pool, [checkup], *gate.admit("visitor")).follow(0.01):
            if checkup.state == "running" and not finish.is_set():
                places_taken.append(counters.slots_taken)
                finish.set()
        return checkup.state

    with ThreadPoolExecutor(1) as examiner:
        assert asyncio.run(wait_and_run(examiner)) == "finished"
    assert (places_taken, counters.slots_taken, counters.queued) == ([0], 0, 0)
    pool.close()
