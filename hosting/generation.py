"""What every tab and route does before a model writes: wait for a slot and the load, and leave room for the reply."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from engines import BusyError, Engine, EngineError, Lease, ModelPool, Progress
from hosting.admission import Visitor
from hosting.counters import counters_of
from hosting.engine import HostedEngine
from hosting.slots import Ticket

LOAD_POLL_SECONDS = 0.05
REPLY_SHARE = 0.25  # of the context: the most that is freed for a reply by cutting the prompt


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
) -> AsyncIterator[HostedEngine]:
    """The model, held to the ticket's limits. The slot comes first, so a queued request keeps no model in memory."""
    counters = counters_of(pool)
    await ticket.wait(report)
    with pool.lease(model_id) as lease:
        try:
            if not lease.ready():
                with ticket.aside():
                    await loaded(lease, report)
                await ticket.wait(report)
            engine = lease.engine()
        except BusyError:  # other models hold the memory, or the server is stopping
            counters.count_refusal("wait")
            raise
        except EngineError:
            counters.count_start(model_id)
            counters.count_end(model_id, "failed")
            raise
        yield HostedEngine(engine, model_id, ticket, counters, whole=whole)


def admit_load(pool: ModelPool, model_id: str, visitor: Visitor) -> None:
    """Work that takes no slot counts as a request if it starts a load, which may unload others. Raises `BusyError`."""
    if pool.status(model_id).state in ("unloaded", "stuck"):
        visitor.admit()[0].leave()


def reply_reserve(context: int, max_tokens: int | None) -> int:
    """How many tokens of the context are freed for what the model writes."""
    return max(1, min(max_tokens or context, int(context * REPLY_SHARE)))
