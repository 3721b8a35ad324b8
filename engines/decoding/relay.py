"""Runs jobs on the compute loop, and carries what they deliver back to a thread or an event loop.

Jobs are made and submitted when iteration starts, and cancelled when it ends for any reason.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any

from engines.decoding.jobs import Job
from engines.decoding.scheduler import Scheduler
from engines.errors import EngineError

#: Makes a job, given the function through which it delivers: items, and then None, or an `EngineError`.
JobMaker = Callable[[Callable[[Any], None]], Job]


def relay(scheduler: Scheduler, makers: Sequence[JobMaker]) -> Generator[tuple[int, Any], None, None]:
    """Yields (index of the job, item)."""
    arrivals: SimpleQueue[tuple[int, Any]] = SimpleQueue()

    def deliver(index: int, item: Any) -> None:
        arrivals.put((index, item))

    unfinished = len(makers)
    with _running(scheduler, [make(partial(deliver, index)) for index, make in enumerate(makers)]):
        while unfinished:
            index, item = arrivals.get()
            if isinstance(item, EngineError):
                raise item
            if item is None:
                unfinished -= 1
            else:
                yield index, item


async def arelay(scheduler: Scheduler, makers: Sequence[JobMaker]) -> AsyncGenerator[Any, None]:
    """Yields the items of one job after another."""
    arrivals: asyncio.Queue[Any] = asyncio.Queue()
    event_loop = asyncio.get_running_loop()

    def deliver(item: Any) -> None:
        try:
            event_loop.call_soon_threadsafe(arrivals.put_nowait, item)
        except RuntimeError:  # the event loop has closed, so nobody is reading
            job.cancelled = True

    for make in makers:
        job = make(deliver)
        with _running(scheduler, [job]):
            while (item := await arrivals.get()) is not None:
                if isinstance(item, EngineError):
                    raise item
                yield item


@contextmanager
def _running(scheduler: Scheduler, jobs: list[Job]) -> Iterator[None]:
    try:
        scheduler.submit(*jobs)
        scheduler.loop.wake(scheduler)
        yield
    finally:
        for job in jobs:
            job.cancelled = True
