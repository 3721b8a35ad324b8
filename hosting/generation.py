"""What every tab and route does before a model writes: wait for a place and the load, and leave room for the reply."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

from engines import Delta, Engine, Lease, ModelPool, Progress, Prompt, ReplicaLostError, Sampling, TokenLogprob
from hosting.admission import Visitor
from hosting.slots import Ticket

LOAD_POLL_SECONDS = 0.05
REPLY_SHARE = 0.25  # of the context: the most that is freed for a reply by cutting the prompt
_RESTARTS = 2  # so that a request which itself ends replicas does not end them all

Item = TypeVar("Item")


async def loaded(lease: Lease, report: Callable[[Progress], None] = lambda progress: None) -> Engine:
    """Raises the load's `EngineError`. It polls, so that a visitor who leaves strands no thread."""
    while not lease.ready():
        report(lease.progress)
        await asyncio.sleep(LOAD_POLL_SECONDS)
    return lease.engine()


@asynccontextmanager
async def served(
    pool: ModelPool,
    model_id: str,
    ticket: Ticket,
    report: Callable[[Progress], None] = lambda progress: None,
    *,
    whole: bool = False,
) -> AsyncIterator[Engine]:
    """The model, with `astream` and `ascore` held to the ticket's limits.

    The place comes first, so that a request in line keeps no model in memory. With `whole`, results are held back until
    their end, so that work whose replica dies can start again unseen.
    """
    await ticket.wait(report)
    with pool.lease(model_id) as lease:
        if not lease.ready():
            with ticket.aside():
                await loaded(lease, report)
            await ticket.wait(report)
        yield cast(Engine, _AdmittedEngine(lease.engine(), ticket, whole))


def admit_load(pool: ModelPool, model_id: str, visitor: Visitor) -> None:
    """Work that takes no place counts as a request if it starts a load, which may unload others. Raises `BusyError`."""
    if pool.status(model_id).state == "unloaded":
        visitor.admit()[0].leave()


def capped(sampling: Sampling, ticket: Ticket) -> Sampling:
    """`sampling` must already be completed with the model's defaults."""
    if not (most := ticket.reply_tokens):
        return sampling
    return replace(sampling, max_tokens=min(sampling.max_tokens or most, most))


def reply_reserve(context: int, max_tokens: int | None) -> int:
    """How many tokens of the context are freed for what the model writes."""
    return max(1, min(max_tokens or context, int(context * REPLY_SHARE)))


class _AdmittedEngine:
    def __init__(self, engine: Engine, ticket: Ticket, whole: bool) -> None:
        self._engine, self._ticket, self._whole = engine, ticket, whole

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def astream(self, prompt: Prompt, sampling: Sampling | None = None, **options: Any) -> AsyncGenerator[Delta, None]:
        sampling = sampling or Sampling()
        if self._ticket.reply_tokens:  # the other fields stay as given, since a remote endpoint has defaults of its own
            most = capped(sampling.over(self._engine.info.defaults), self._ticket).max_tokens
            sampling = replace(sampling, max_tokens=most)
        return self._start(partial(self._engine.astream, prompt, sampling, **options))

    def ascore(self, prompt: Prompt, **options: Any) -> AsyncGenerator[list[TokenLogprob], None]:
        return self._start(partial(self._engine.ascore, prompt, **options))

    def _start(self, start: Callable[[], AsyncGenerator[Item, None]]) -> AsyncGenerator[Item, None]:
        items = start()  # now, since this is what refuses a bad request
        return self._in_a_place(_held_back(items, start) if self._whole else items)

    async def _in_a_place(self, items: AsyncGenerator[Item, None]) -> AsyncGenerator[Item, None]:
        async with self._ticket.place(), aclosing(items):
            async for item in items:
                yield item


async def _held_back(
    items: AsyncGenerator[Item, None], again: Callable[[], AsyncGenerator[Item, None]]
) -> AsyncGenerator[Item, None]:
    for restarts_left in range(_RESTARTS, -1, -1):
        try:
            gathered = [item async for item in items]
            break
        except ReplicaLostError:
            if not restarts_left:
                raise
            items = await asyncio.to_thread(again)
    for item in gathered:
        yield item
