"""A pool whose engines count their own work, so that no tab or route has to."""

from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, aclosing, closing, contextmanager
from typing import Any, cast

from engines import (
    Catalog,
    CatalogEntry,
    Delta,
    Engine,
    Loader,
    LoadOptions,
    ModelPool,
    Progress,
    Prompt,
    TokenLogprob,
    load_entry,
)
from hosting.counters import Counters, Outcome


class CountedPool(ModelPool):
    def __init__(
        self,
        catalog: Catalog,
        options: LoadOptions | None = None,
        *,
        memory_budget: int | None = None,
        loader: Loader = load_entry,
    ) -> None:
        self.counters = counters = Counters()

        def load_counted(
            entry: CatalogEntry,
            options: LoadOptions,
            report: Callable[[Progress], None],
            reserve: Callable[[int], None],
        ) -> Engine:
            return cast(Engine, _CountedEngine(loader(entry, options, report, reserve), entry.id, counters))

        super().__init__(catalog, options, memory_budget=memory_budget, loader=load_counted)


def counters_of(pool: ModelPool) -> Counters:
    """A plain pool's engines count nothing, so their totals stay at zero."""
    return pool.counters if isinstance(pool, CountedPool) else Counters()


class _Tally:
    """Follows one request."""

    def __init__(self, model_id: str, counters: Counters) -> None:
        self._model_id, self._counters = model_id, counters
        self.finished = False

    def add(self, delta: Delta) -> Delta:
        self._counters.count_delta(self._model_id, delta)
        self.finished = delta.finish_reason is not None
        return delta


class _CountedEngine:
    """Each method calls the engine at once, since that call is what refuses a bad request."""

    def __init__(self, engine: Engine, model_id: str, counters: Counters) -> None:
        self._engine, self._model_id, self._counters = engine, model_id, counters

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def stream(self, *arguments: Any, **options: Any) -> Generator[Delta, None, None]:
        deltas = self._engine.stream(*arguments, **options)

        def counted() -> Generator[Delta, None, None]:
            with self._request() as tally, closing(deltas):
                yield from map(tally.add, deltas)

        return counted()

    def astream(self, *arguments: Any, **options: Any) -> AsyncGenerator[Delta, None]:
        deltas = self._engine.astream(*arguments, **options)

        async def counted() -> AsyncGenerator[Delta, None]:
            with self._request() as tally:
                async with aclosing(deltas):
                    async for delta in deltas:
                        yield tally.add(delta)

        return counted()

    def stream_many(
        self, prompts: Sequence[Prompt], *arguments: Any, **options: Any
    ) -> Generator[tuple[int, Delta], None, None]:
        deltas = self._engine.stream_many(prompts, *arguments, **options)

        def counted() -> Generator[tuple[int, Delta], None, None]:
            with ExitStack() as requests, closing(deltas):
                tallies = [requests.enter_context(self._request()) for _ in prompts]
                for index, delta in deltas:
                    yield index, tallies[index].add(delta)

        return counted()

    def score(self, prompt: Prompt) -> list[float]:
        with self._request() as tally:
            scores = self._engine.score(prompt)
            self._counters.count_scored(self._model_id, len(scores))
            tally.finished = True
        return scores

    def ascore(self, *arguments: Any, **options: Any) -> AsyncGenerator[list[TokenLogprob], None]:
        chunks = self._engine.ascore(*arguments, **options)

        async def counted() -> AsyncGenerator[list[TokenLogprob], None]:
            with self._request() as tally:
                async with aclosing(chunks):
                    async for chunk in chunks:
                        self._counters.count_scored(self._model_id, len(chunk))
                        yield chunk
                tally.finished = True

        return counted()

    @contextmanager
    def _request(self) -> Iterator[_Tally]:
        tally = _Tally(self._model_id, self._counters)
        unfinished: Outcome = "cancelled"
        self._counters.count_start(self._model_id)
        try:
            yield tally
        except Exception:  # closing a stream and cancelling a task raise no `Exception`
            unfinished = "failed"
            raise
        finally:
            self._counters.count_end(self._model_id, "finished" if tally.finished else unfinished)
