"""Loading once, and unloading to fit a budget."""

import gc
import threading
import weakref

import pytest

from engines import (
    Catalog,
    CatalogEntry,
    LoadError,
    LoadOptions,
    ModelPool,
    NotEnoughMemoryError,
    Progress,
    SourceError,
)
from tests.support.models import GOLDEN, text_of
from tests.support.scripted import scripted_engine


class Loader:
    """Every model takes 100 bytes."""

    def __init__(self):
        self.loads, self.failures = [], []
        self.started, self.may_finish = threading.Event(), threading.Event()
        self.may_finish.set()

    def __call__(self, entry, options, report, reserve):
        self.loads.append(entry.id)
        reserve(100)
        report(Progress("downloading", "weights", 1, 2))
        self.started.set()
        self.may_finish.wait()
        if self.failures:
            raise self.failures.pop()
        return scripted_engine(entry.id, entry.id)


def pool_of(loader, budget=250):
    return ModelPool(Catalog(CatalogEntry(name, name, name) for name in "abc"), memory_budget=budget, loader=loader)


def use(pool, name):
    with pool.lease(name) as lease:
        return text_of(lease.engine().stream("hi"))


def test_two_visitors_share_one_load_and_see_its_progress():
    loader = Loader()
    loader.may_finish.clear()
    pool = pool_of(loader)
    first, second = pool.lease("a"), pool.lease("a")
    loader.started.wait()
    assert (second.ready(), second.progress.done, pool.status("a").state) == (False, 1, "loading")
    loader.may_finish.set()
    assert first.engine() is second.engine()
    assert (loader.loads, pool.status("a").state, pool.status("b").state) == (["a"], "loaded", "unloaded")


def test_the_least_recently_used_idle_model_is_unloaded():
    loader = Loader()
    pool = pool_of(loader)
    assert [use(pool, name) for name in "abacab"] == list("abacab")
    assert (loader.loads, sorted(pool.loaded())) == (list("abcb"), ["a", "b"])


def test_a_model_in_use_is_never_unloaded():
    pool = pool_of(Loader())
    with pool.lease("a") as oldest:
        oldest.engine()
        assert use(pool, "b") + use(pool, "c") == "bc"
        with pool.lease("c"), pytest.raises(NotEnoughMemoryError, match="Try again when"):
            use(pool, "b")
        assert text_of(oldest.engine().stream("hi")) == "a"
    assert use(pool, "b") == "b"


def test_a_model_that_lives_elsewhere_takes_no_room_and_is_never_unloaded():
    local = Loader()

    def loader(entry, *rest):
        return scripted_engine("a", "a") if entry.id == "a" else local(entry, *rest)

    pool = pool_of(loader, budget=100)
    assert [use(pool, name) for name in "abc"] == list("abc")
    assert (sorted(pool.loaded()), pool.status("a").reserved_bytes) == (["a", "c"], 0)


def test_a_model_larger_than_the_budget_is_refused():
    with pytest.raises(NotEnoughMemoryError, match="--memory-budget"):
        use(pool_of(Loader(), budget=50), "a")


@pytest.mark.parametrize(
    ("failure", "told"), [(SourceError("No hub"), "No hub"), (KeyError("/secret"), r"\(KeyError\)")]
)
def test_a_failed_load_frees_its_memory_and_can_be_tried_again(failure, told):
    loader = Loader()
    loader.failures.append(failure)
    pool = pool_of(loader, budget=100)
    with pytest.raises(LoadError, match=told):
        use(pool, "a")
    assert use(pool, "b") + use(pool, "a") == "ba"


def test_an_id_is_never_taken_as_a_path():
    with pytest.raises(SourceError, match="Choose one of: a, b, c"):
        pool_of(Loader()).lease(str(GOLDEN / "qed"))


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_unloading_frees_the_weights_even_while_someone_holds_the_engine(backend):
    pool = ModelPool(Catalog().with_first([GOLDEN / "qed"]), LoadOptions(backend=backend))
    with pool.lease("qed") as lease:
        list(lease.engine().stream("The"))
        runner = weakref.ref(lease.engine().scheduler.runner)
    pool.close()
    gc.collect()
    assert runner() is None
