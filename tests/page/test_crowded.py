"""Work that holds one lease and needs another must not wait for a load that is itself waiting for the first."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from arena.draw import Draw
from engines import Catalog, CatalogEntry, Finding, LoadError, ModelPool
from evaluation import checkups
from tests.page.site import Gate
from tests.page.visitor import wait_until
from tests.support.scripted import scripted_engine


def pool_with_room_for_one():
    def load(entry, options, report, reserve):
        reserve(100)
        return scripted_engine(entry.id, "Hello.")

    catalog = Catalog(CatalogEntry(name, name, name) for name in "ab")
    return ModelPool(catalog, memory_budget=100, loader=load, room_seconds=15)


def wait_until_asked_to_leave(pool, model):
    def holds_newcomers_back():
        with pool.lease(model) as newcomer:
            return not newcomer.ready()

    wait_until(holds_newcomers_back)


def test_a_draw_does_not_hold_one_model_while_the_other_waits_for_its_room():
    pool = pool_with_room_for_one()
    with pool.lease("a") as chat:
        chat.engine()
        visitor = pool.lease("b")
        drawing = Draw(pool).attempt()
        with pytest.raises(LoadError, match="fit in memory together"):
            next(filter(None, drawing))
    assert visitor.engine().info.id == "b"


def test_a_checkup_whose_turn_comes_after_its_model_was_asked_to_leave_goes_on(monkeypatch):
    def checks(engine, entry, text):
        yield Finding("id", "Id", "pass", engine.info.id)

    monkeypatch.setattr(checkups, "check_engine", checks)
    pool, earlier_checkup = pool_with_room_for_one(), Gate(None)

    async def examine(examiner):
        examiner.submit(earlier_checkup, lambda progress: None, None)
        checkup = checkups.Checkup(pool.catalog["a"], None, pool, examiner)
        running = asyncio.create_task(checkup.run(pool))
        await asyncio.to_thread(wait_until, lambda: checkup.state == "running")
        other = pool.lease("b")
        wait_until_asked_to_leave(pool, "a")
        earlier_checkup.open()
        await running
        return checkup.state, len(checkup.findings), other.engine().info.id

    with ThreadPoolExecutor(1) as examiner:
        assert asyncio.run(examine(examiner)) == ("finished", 1, "b")
