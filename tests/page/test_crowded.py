"""Work that holds one lease and needs another must not wait for a load that is itself waiting for the first."""

import pytest

from engines import Catalog, CatalogEntry, LoadError, ModelPool
from tests.support.scripted import scripted_engine
from ui.compare.draw import Draw


def pool_with_room_for_one():
    def load(entry, options, report, reserve):
        reserve(100)
        return scripted_engine(entry.id, "Hello.")

    catalog = Catalog(CatalogEntry(name, name, name) for name in "ab")
    return ModelPool(catalog, memory_budget=100, loader=load, room_seconds=15)


def test_a_draw_does_not_hold_one_model_while_the_other_waits_for_its_room():
    pool = pool_with_room_for_one()
    with pool.lease("a") as chat:
        chat.engine()
        visitor = pool.lease("b")
        drawing = Draw(pool).attempt()
        with pytest.raises(LoadError, match="fit in memory together"):
            next(filter(None, drawing))
    assert visitor.engine().info.id == "b"
