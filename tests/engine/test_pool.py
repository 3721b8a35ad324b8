"""Loading once, and unloading to fit a budget."""

import gc
import threading
import weakref

import pytest

from engines import (
    BusyError,
    Catalog,
    CatalogEntry,
    LoadError,
    LoadOptions,
    ModelPool,
    NotEnoughMemoryError,
    Progress,
    SourceError,
)
from engines.pool.leases import WAITING_FOR_ROOM
from tests.page.visitor import wait_until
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


def pool_of(loader, budget=250, **options):
    catalog = Catalog(CatalogEntry(name, name, name) for name in "abc")
    return ModelPool(catalog, memory_budget=budget, loader=loader, **options)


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
    pool = pool_of(Loader(), room_seconds=0.05)
    with pool.lease("a") as oldest:
        oldest.engine()
        assert use(pool, "b") + use(pool, "c") == "bc"
        with pool.lease("c"), pytest.raises(NotEnoughMemoryError, match="Try again when"):
            use(pool, "b")
        assert text_of(oldest.engine().stream("hi")) == "a"
    assert use(pool, "b") == "b"


def crowded_pool(**options):
    """Room for one model. Returns the pool, a lease that holds `a`, and one on `b` that has asked `a` to leave."""
    loader = Loader()
    pool = pool_of(loader, budget=100, **{"room_seconds": 15} | options)
    holding = pool.lease("a")
    holding.engine()
    waiting = pool.lease("b")

    def newcomers_are_held_back():
        with pool.lease("a") as newcomer:
            return not newcomer.ready()

    wait_until(newcomers_are_held_back)
    return pool, holding, waiting


def test_a_popular_model_cannot_starve_another_and_gets_its_turn_again():
    pool, holding, waiting = crowded_pool()
    late = pool.lease("a")
    assert (late.progress, waiting.progress) == (WAITING_FOR_ROOM, WAITING_FOR_ROOM)
    assert text_of(holding.engine().stream("hi")) == "a"
    holding.release()
    assert text_of(waiting.engine().stream("hi")) == "b"
    assert not late.ready()
    waiting.release()
    assert text_of(late.engine().stream("hi")) == "a"
    assert (pool.loader.loads, pool.loaded()) == (list("aba"), ["a"])


def test_a_model_stays_if_those_who_wanted_its_room_leave():
    pool, holding, waiting = crowded_pool()
    late = pool.lease("a")
    waiting.release()
    assert late.engine() is holding.engine()


def test_the_wait_for_room_ends_and_a_long_request_holds_up_its_own_model_only_once():
    pool, holding, waiting = crowded_pool(room_seconds=3)
    late = pool.lease("a")
    with pytest.raises(BusyError, match="models in use hold"):
        waiting.engine()
    assert late.engine() is holding.engine()
    again = pool.lease("b")
    while not again.ready(0.01):
        with pool.lease("a") as newcomer:
            assert newcomer.ready()


def test_a_lease_that_will_not_wait_is_refused_while_another_would_still_be_waiting():
    pool = pool_of(Loader(), budget=100, room_seconds=3600)
    pool.lease("a").engine()
    with pytest.raises(BusyError):
        pool.lease("b", wait=False).engine()


def test_shutting_down_ends_every_wait():
    pool, _, waiting = crowded_pool()
    late = pool.lease("a")
    pool.shut_down()
    for lease in (waiting, late, pool.lease("c")):
        with pytest.raises(BusyError, match="stopping"):
            lease.engine()
    assert (pool.loader.loads, pool.loaded()) == (list("ab"), [])


def test_unloading_by_name_spares_a_model_in_use():
    pool = pool_of(Loader())
    use(pool, "a")
    with pool.lease("b") as lease:
        lease.engine()
        for name in "abc":
            pool.unload(name)
    assert pool.loaded() == ["b"]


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
