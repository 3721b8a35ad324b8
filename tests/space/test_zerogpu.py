"""`--device cuda` on ZeroGPU, through the real `spaces` package and its fork. The CPU plays the card."""

import asyncio
import base64
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import urlsplit

import openai
import psutil
import pytest
from playwright.sync_api import expect

from cli import main
from engines import Catalog, LoadError, LoadOptions, ModelPool, load
from engines.zerogpu.engine import GpuEngine
from hosting.admission import free_ticket
from hosting.generation import served
from tests.page.site import ROOT
from tests.page.visitor import wait_until
from tests.space.running import Cards, greedy_reply, running_space
from tests.support.models import save_transformers_model


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp("models") / name for name in ("fern", "moss")}
    save_transformers_model(folders["fern"], "llama", max_position_embeddings=1024)
    save_transformers_model(folders["moss"], "gpt2")
    return folders


@pytest.fixture(scope="module")
def cards():
    with Cards() as service:
        yield service


@pytest.fixture(scope="module")
def space(models, cards, tmp_path_factory):
    """The repository as it is, with its settings in variables."""
    chosen = {"TERRARIUM_MODEL": ",".join(map(str, models.values())), "TERRARIUM_DEVICE": "cuda"}
    chosen |= {"TERRARIUM_PRECISION": "float32", "TERRARIUM_DATA_DIR": str(tmp_path_factory.mktemp("votes"))}
    with running_space(ROOT, **cards.variables, **chosen) as server:
        yield server


@pytest.fixture(autouse=True)
def _with_quota(cards):
    cards.quota_spent = False


def started(space):
    """A reply that would take most of a minute, once it has begun."""
    stream = space.stream("fern", max_tokens=900)
    assert any(chunk.choices[0].delta.content for chunk in stream)
    return stream


@pytest.mark.slow
def test_a_forked_worker_replies_and_serves_a_model_loaded_after_the_fork(space, cards, models):
    assert space.reply("fern") == greedy_reply(models["fern"])
    wait_until(lambda: cards.all_returned)
    worker = int(cards.asked("/allow")[-1]["pid"])
    assert psutil.Process(worker).ppid() == space.process.pid
    # A worker that kept the server's sockets would hold connections open after the server had closed them.
    port = urlsplit(space.url).port
    assert port not in [connection.laddr.port for connection in psutil.Process(worker).net_connections()]

    assert space.reply("moss") == greedy_reply(models["moss"])
    assert int(cards.asked("/allow")[-1]["pid"]) == worker
    assert space.log.count(f"worker {worker} chose cuda\n") == 2


@pytest.mark.slow
def test_scores_come_from_the_worker_and_a_bad_request_asks_for_no_card(space, cards, models):
    ids, before = [5, 6, 7, 8], len(cards.asked("/schedule"))
    with pytest.raises(openai.BadRequestError, match="context"):
        space.client.completions.create(model="moss", prompt=ids * 100)
    assert len(cards.asked("/schedule")) == before
    [scored] = space.client.completions.create(model="moss", prompt=ids, echo=True, logprobs=0, max_tokens=0).choices
    assert scored.logprobs.token_logprobs[1:] == pytest.approx(load(models["moss"]).score(ids), abs=1e-4)
    assert len(cards.asked("/schedule")) == before + 1


@pytest.mark.slow
def test_the_page_draws_on_its_visitors_quota(space, cards, new_visitor):
    token = f"head.{base64.urlsafe_b64encode(b'{}').decode()}.signature"  # as the platform's proxy adds it
    visitor = new_visitor(extra_http_headers={"X-IP-Token": token})
    space.admit(visitor).send("Name a fern.")
    expect(visitor.replies).not_to_be_empty()
    expect(visitor.card).to_contain_text("CUDA, torch")
    assert cards.asked("/schedule")[-1]["token"] == token
    visitor.page.close()
    wait_until(lambda: cards.all_returned)


@pytest.mark.slow
def test_a_client_that_leaves_gives_the_card_back(space, cards):
    started(space).close()
    wait_until(lambda: cards.all_returned)
    assert cards.asked("/release")[-1]["fail"] == "false"


@pytest.mark.slow
def test_a_call_asks_for_gpu_time_in_step_with_its_length(space, cards):
    def asked_for(max_tokens):
        with space.stream("fern", max_tokens=max_tokens) as stream:
            assert any(chunk.choices[0].delta.content for chunk in stream)
        wait_until(lambda: cards.all_returned)
        return int(cards.asked("/schedule")[-1]["durationSeconds"])

    short, usual = asked_for(12), asked_for(512)
    assert short < usual <= 120 / 3  # of an anonymous visitor's day, with the factor that `spaces` adds


@pytest.mark.slow
def test_past_the_quota_the_cpu_replies(space, cards, models):
    cards.quota_spent = True
    assert space.reply("fern") == greedy_reply(models["fern"])
    wait_until(lambda: any("fern runs on the CPU for one request" in line for line in space.log))


@pytest.mark.slow
def test_a_worker_that_is_ended_fails_its_reply_alone(space, cards, models):
    stream = started(space)
    os.kill(int(cards.asked("/allow")[-1]["pid"]), signal.SIGKILL)
    with pytest.raises(openai.APIError, match="The GPU stopped"):
        list(stream)
    assert space.reply("fern") == greedy_reply(models["fern"])


@pytest.mark.slow
def test_stopping_ends_the_reply_and_leaves_no_worker(space):
    """The last test to use the server."""
    stream, workers = started(space), psutil.Process(space.process.pid).children()
    status, log = space.stop()
    with pytest.raises(openai.APIError, match="the server is stopping"):
        list(stream)
    assert (status, len(workers) > 0) == (0, True), log
    wait_until(lambda: not any(map(is_alive, workers)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_variable_without_the_package_gets_one_line(monkeypatch, capsys):
    monkeypatch.setenv("SPACES_ZERO_GPU", "true")
    monkeypatch.setitem(sys.modules, "spaces", None)
    assert main(["--host", "127.0.0.1"]) == 2
    assert "the spaces package cannot be imported" in capsys.readouterr().err


def test_replicas_that_would_need_a_card_are_refused(monkeypatch, capsys):
    monkeypatch.setenv("SPACES_ZERO_GPU", "true")
    monkeypatch.setitem(sys.modules, "spaces", SimpleNamespace(GPU=lambda function, duration: function))
    monkeypatch.setitem(sys.modules, "ray", None)  # whatever happens, no cluster starts
    assert main(["--host", "127.0.0.1", "--device", "cuda", "--ray", "local"]) == 2
    assert "Leave out --ray or --device cuda" in capsys.readouterr().err


def test_a_workers_error_names_a_file_without_its_folders(models):
    def send(call):
        yield LoadError(f"Could not read {models['moss'] / 'model.safetensors'}")

    async def score():
        with closing(ModelPool(Catalog().with_first([models["moss"]]), loader=load_for_gpu)) as pool:
            async with served(pool, "moss", free_ticket()) as engine:
                await anext(engine.ascore([5, 6, 7]))

    def load_for_gpu(entry, *others):
        return GpuEngine(load(models["moss"], backend="torch"), entry, LoadOptions("cuda"), send)

    with ThreadPoolExecutor() as threads, pytest.raises(LoadError, match=r"^Could not read model\.safetensors$"):
        threads.submit(asyncio.run, score()).result()  # Playwright's loop may be running on this thread
