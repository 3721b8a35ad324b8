"""Drawing a blind pair under a tight memory budget."""

import asyncio
import itertools
import threading
import time
from contextlib import closing

from arena.battles import Battle
from arena.draw import Draw
from arena.round import Round
from engines import Catalog, CatalogEntry, ModelPool
from hosting.admission import free_ticket
from hosting.conversation import Conversation
from tests.page.visitor import PATIENCE_SECONDS, wait_until
from tests.support.scripted import scripted_engine
from ui.kit.turns import ModelChoice, TurnRunner


def test_a_large_model_gives_way_to_two_that_fit():
    sizes = {"large": 90, "small": 20, "tiny": 20}

    def load(entry, options, report, reserve):
        reserve(sizes[entry.id])
        time.sleep(sizes[entry.id] / 1000)  # so that the others are refused while the large one is still loading
        return scripted_engine(entry.id, "")

    for _ in range(12):
        pool = ModelPool(Catalog(CatalogEntry(name, name, name) for name in sizes), memory_budget=100, loader=load)
        assert sorted(next(filter(None, Draw(pool).attempt()))) == ["small", "tiny"]


def test_a_battle_does_not_wait_for_a_model_that_its_own_draw_holds(monkeypatch):
    monkeypatch.setattr("engines.pool.room._TURN", 1e-4)
    loads, downloaded = itertools.count(), threading.Event()

    def load(entry, options, report, reserve):
        reserve(50)
        assert next(loads) == 0 or downloaded.wait(PATIENCE_SECONDS)
        return scripted_engine(entry.id, "Hello")

    def is_leaving(model):
        with pool.lease(model) as lease:
            return not lease.ready()

    def ask_for_the_third():
        wait_until(lambda: pool.loaded() and sum(pool.status(name).reserved_bytes for name in "abc") == 100)
        [third] = (name for name in "abc" if pool.status(name).state == "unloaded")
        with pool.lease(third) as lease:
            wait_until(lambda: is_leaving(*pool.loaded()))
            downloaded.set()
            return lease.ready(PATIENCE_SECONDS)

    async def play():
        other_visitor = asyncio.create_task(asyncio.to_thread(ask_for_the_third))
        round = Round(pool, Battle(), 0, "Hi", [free_ticket(), free_ticket()])
        async with asyncio.timeout(PATIENCE_SECONDS):
            async for _ in round.prepare(Draw(pool)):
                pass
            runners = [TurnRunner(pool, ModelChoice(model), Conversation(), "Hi") for model in round.models]
            await asyncio.wait([runner.task for runner in runners])
        assert [runner.turn.reply.text for runner in runners] == ["Hello"] * 2
        return await other_visitor

    catalog = Catalog(CatalogEntry(name, name, name) for name in "abc")
    with closing(ModelPool(catalog, memory_budget=100, loader=load, room_seconds=600)) as pool:
        assert asyncio.run(play())
