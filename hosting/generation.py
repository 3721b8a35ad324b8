"""What every tab and route does before a model writes: wait for its load, and leave room for the reply."""

import asyncio
from collections.abc import Callable

from engines import Engine, Lease, Progress

LOAD_POLL_SECONDS = 0.05
REPLY_SHARE = 0.25  # of the context: the most that is freed for a reply by cutting the prompt


async def loaded(lease: Lease, report: Callable[[Progress], None] = lambda progress: None) -> Engine:
    """Raises the load's `EngineError`. It polls, so that a visitor who leaves strands no thread."""
    while not lease.ready():
        report(lease.progress)
        await asyncio.sleep(LOAD_POLL_SECONDS)
    return lease.engine()


def reply_reserve(context: int, max_tokens: int | None) -> int:
    """How many tokens of the context are freed for what the model writes."""
    return max(1, min(max_tokens or context, int(context * REPLY_SHARE)))
