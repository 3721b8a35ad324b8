"""Two replicas of scripted models: routing, leaving, dying and scaling."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import openai
import pytest
from playwright.sync_api import expect

from engines import CatalogEntry, ClusterOptions, Progress
from engines.remote.endpoint import Endpoint
from hosting.limits import Limits
from tests.api.server import running_server
from tests.page.site import Model, last_message
from tests.page.visitor import wait_until

COUNTING = " ".join(map(str, range(30_000)))  # no part of it comes twice
DOWNLOADING = Progress("downloading", "model.safetensors", 5, 10)


def _hold_while(flag):
    while flag.exists():
        time.sleep(0.02)


def _held_reply(flag, prompt):
    _hold_while(flag)
    return last_message(prompt)


def _held_load(flag, report, reserve):
    report(DOWNLOADING)
    _hold_while(flag)


@pytest.fixture(scope="module")
def hold(tmp_path_factory):
    """While this file exists, `held` writes nothing and `download` does not finish loading."""
    return tmp_path_factory.mktemp("flags") / "hold"


@pytest.fixture(scope="module")
def server(hold):
    models = {
        "counter": Model(COUNTING, {"seconds_per_step": 0.01, "context_length": 200_000}),
        "held": Model(partial(_held_reply, hold)),
        "download": Model(on_load=partial(_held_load, hold)),
        "lazy": Model(last_message),
    }
    cluster = ClusterOptions("local", replicas=2, max_replicas=3, threads=1)
    with running_server({"far": Model("From afar.")}) as endpoint:
        remote = CatalogEntry("far", "far", "unused", remote=Endpoint(f"{endpoint.url}/v1", "far"))
        with running_server(models, [remote], cluster=cluster, limits=Limits(running_requests=48)) as running:
            wait_until(lambda: holders(running, "counter") == 2, 120)
            yield running


def holders(server, model):
    return sum(copy.state == "loaded" for copy in server.pool.cluster.copies(model))


def at_work(server, model):
    """The requests on each replica that has the model."""
    return [c.activity.running + c.activity.waiting for c in server.pool.cluster.copies(model) if c.activity]


def counting(server, text="Count."):
    return server.chat(text, model="counter", max_tokens=100_000, stream=True)


def test_the_first_model_is_spread_and_clients_that_leave_free_their_replicas(server):
    def both_serve():
        with ExitStack() as streams:
            for number in range(4):
                streams.enter_context(counting(server, f"{number}"))
            wait_until(lambda: sum(at_work(server, "counter")) == 4)
            spread = at_work(server, "counter")
        wait_until(lambda: at_work(server, "counter") == [0, 0])
        return spread == [2, 2]

    wait_until(both_serve)  # the router hears within a second or two that both have loaded it


def test_a_conversation_returns_to_the_replica_that_holds_its_prefix(server):
    def reply_to(messages):
        return server.chat(model="counter", messages=messages, max_tokens=5)

    before = [report.requests for report in server.pool.cluster.reports]
    chats = [[{"role": "user", "content": f"{number} is my word. " * 5}] for number in range(6)]
    with ThreadPoolExecutor(len(chats)) as threads:
        replies = list(threads.map(reply_to, chats))
    for _ in range(3):
        for index, (chat, last) in enumerate(zip(chats, replies, strict=True)):
            chat += [{"role": "assistant", "content": last.choices[0].message.content}, chat[0]]
            replies[index] = reply_to(chat)
            assert replies[index].usage.prompt_tokens_details.cached_tokens >= last.usage.prompt_tokens
    wait_until(lambda: all(r.requests > was for r, was in zip(server.pool.cluster.reports, before, strict=True)))


def test_requests_go_to_the_replica_that_has_the_model(server):
    taken = sum(report.requests for report in server.pool.cluster.reports)
    for number in range(12):
        assert server.chat(f"{number}", model="lazy").choices[0].message.content == f"{number}"
    wait_until(lambda: sum(report.requests for report in server.pool.cluster.reports) >= taken + 12)
    assert len(server.pool.cluster.copies("lazy")) == 1


def test_a_remote_model_stays_in_the_front(server):
    assert server.chat(model="far").choices[0].message.content == "From afar."
    earlier = server.pool.cluster.reports
    wait_until(lambda: server.pool.cluster.reports is not earlier)
    assert (server.pool.cluster.copies("far"), server.pool.status("far").state) == ([], "loaded")


def test_a_loads_progress_reaches_the_front(server, hold):
    hold.touch()
    with server.pool.lease("download") as lease:
        wait_until(lambda: lease.progress == DOWNLOADING)
        assert server.chat(model="counter", max_tokens=3).choices[0].message.content == "0 1"
        hold.unlink()
        assert lease.engine().info.id == "download"


def test_the_status_tab_lists_the_replicas(server, new_visitor):
    page = new_visitor().page
    page.goto(f"{server.url}/?tab=status")
    replicas = page.get_by_role("region", name="Replicas")
    with counting(server):
        expect(page.get_by_role("group", name="Queue")).to_contain_text("1 running")
        expect(replicas).to_contain_text("2 running, of 2 to 3")
        for report in server.pool.cluster.reports:
            expect(replicas.get_by_role("row").filter(has_text=report.id)).to_contain_text("counter")
    wait_until(lambda: not any(at_work(server, "counter")))


def test_a_killed_replica_is_replaced_and_nobody_hangs_or_gets_text_twice(server, hold):
    enough, texts = threading.Event(), [""] * 4

    def read(index):
        """Returns the error, if there is one."""
        try:
            with counting(server, f"{index}") as stream:
                for chunk in stream:
                    texts[index] += chunk.choices[0].delta.content or ""
                    if enough.is_set():
                        return None
        except openai.APIError as error:
            return error.message

    with ThreadPoolExecutor(16) as threads, ExitStack() as cleanup:
        cleanup.callback(enough.set)
        cleanup.callback(hold.unlink, missing_ok=True)
        readers = [threads.submit(read, index) for index in range(4)]
        wait_until(lambda: all(texts) and sum(at_work(server, "counter")) == 4)
        hold.touch()
        silent = [threads.submit(server.chat, f"word {number}", model="held") for number in range(3)]
        wait_until(lambda: sum(at_work(server, "held")) == 3)
        victim = next(report for report in server.pool.cluster.reports if "held" in report.models)
        lost = victim.models["counter"].activity.running
        assert 0 < lost < 4
        os.kill(victim.process_id, signal.SIGKILL)
        hold.unlink()

        assert [reply.result(90).choices[0].message.content for reply in silent] == ["word 0", "word 1", "word 2"]
        wait_until(lambda: sum(reader.done() for reader in readers) == lost)
        enough.set()
        errors = [error for reader in readers if (error := reader.result(60))]
    assert errors == ["The replica that was working on this stopped before the end. Try again."] * lost
    assert all(COUNTING.startswith(text) for text in texts)
    wait_until(lambda: holders(server, "counter") == 2 and victim.id not in str(server.pool.cluster.reports), 120)


def test_a_model_that_died_with_its_replicas_is_loaded_again(server):
    server.chat(model="lazy")
    old = server.pool.cluster.reports
    for report in old:
        os.kill(report.process_id, signal.SIGKILL)
    wait_until(lambda: server.pool.status("lazy").state == "unloaded")
    assert server.chat("back", model="lazy").choices[0].message.content == "back"
    wait_until(lambda: holders(server, "counter") == 2, 120)


def test_load_adds_a_replica(server):
    with ExitStack() as streams:
        streams.enter_context(server.chat(model="counter", max_tokens=100_000, stream=True, n=16))
        streams.enter_context(server.chat(model="counter", max_tokens=100_000, stream=True, n=8))
        wait_until(lambda: len(server.pool.cluster.reports) == 3, 120)
