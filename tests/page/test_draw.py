"""Drawing a blind pair under a tight memory budget."""

from engines import Catalog, CatalogEntry, ModelPool
from tests.support.scripted import scripted_engine
from ui.compare.draw import Draw


def test_a_large_model_gives_way_to_two_that_fit():
    sizes = {"large": 90, "small": 20, "tiny": 20}

    def load(entry, options, report, reserve):
        reserve(sizes[entry.id])
        return scripted_engine(entry.id, "")

    for _ in range(12):
        pool = ModelPool(Catalog(CatalogEntry(name, name, name) for name in sizes), memory_budget=100, loader=load)
        assert sorted(next(filter(None, Draw(pool).attempt()))) == ["small", "tiny"]
