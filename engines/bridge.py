"""The one bridge between threads and asyncio.

Work of any kind is a `Source`, which pushes its items from whatever thread it runs on. A thread or an event loop reads
any source. The work starts with the iteration, and is cancelled when that ends for any reason.
"""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, aclosing, closing
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

THREAD_NAME = "terrarium-network"

Result = TypeVar("Result")
#: Takes each item, and then None or the exception that ended the work. It never blocks.
Deliver = Callable[[Any], None]
#: Starts the work, anew with each call, and returns the function that cancels it.
Source = Callable[[Deliver], Callable[[], object]]

_starting = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


def read_many(sources: Sequence[Source]) -> Generator[tuple[int, Any], None, None]:
    """Runs the sources together, and yields (index of the source, item)."""
    arrivals: SimpleQueue[tuple[int, Any]] = SimpleQueue()
    with ExitStack() as running:
        for index, source in enumerate(sources):
            running.callback(source(partial(lambda index, item: arrivals.put((index, item)), index)))
        for _ in sources:
            while (arrival := arrivals.get())[1] is not None:
                if isinstance(arrival[1], BaseException):
                    raise arrival[1]
                yield arrival


def read(source: Source) -> Generator[Any, None, None]:
    with closing(read_many([source])) as arrivals:
        for _, item in arrivals:
            yield item


async def read_async(source: Source) -> AsyncGenerator[Any, None]:
    arrivals: asyncio.Queue[Any] = asyncio.Queue()
    event_loop = asyncio.get_running_loop()

    def deliver(item: Any) -> None:
        try:
            event_loop.call_soon_threadsafe(arrivals.put_nowait, item)
        except RuntimeError:  # the event loop has closed, so nobody is reading
            cancel()

    cancel = source(deliver)
    try:
        while (item := await arrivals.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        cancel()


def submit(work: Coroutine[Any, Any, Result], loop: asyncio.AbstractEventLoop | None = None) -> Future[Result]:
    """Run a coroutine on `loop`, or else on the one thread that talks to remote servers and replicas."""
    global _loop
    with _starting:
        if loop is None and _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name=THREAD_NAME, daemon=True).start()
    return asyncio.run_coroutine_threadsafe(work, loop or _loop)  # type: ignore[arg-type]


def from_coroutine(
    work: Callable[[Deliver], Coroutine[Any, Any, None]], loop: asyncio.AbstractEventLoop | None = None
) -> Source:
    """`work` passes its items to its argument. The source ends when it returns or raises."""

    def start(deliver: Deliver) -> Callable[[], object]:
        running = submit(work(deliver), loop)
        running.add_done_callback(
            lambda done: deliver(asyncio.CancelledError() if done.cancelled() else done.exception())
        )
        return running.cancel

    return start


def from_async(items: Callable[[], AsyncGenerator[Any, None]]) -> Source:
    async def work(deliver: Deliver) -> None:
        async with aclosing(items()) as started:
            async for item in started:
                deliver(item)

    return from_coroutine(work)


def from_blocking(items: Callable[[], Generator[Any, None, None]]) -> Source:
    """On a thread of its own, with the reader's context variables. Cancelling takes effect at the next item."""

    def carry(deliver: Deliver, cancelled: threading.Event) -> None:
        try:
            with closing(items()) as started:
                for item in started:
                    if cancelled.is_set():
                        return
                    deliver(item)
            deliver(None)
        except BaseException as error:  # even a Rust panic must end the wait
            deliver(error if isinstance(error, Exception) else RuntimeError(repr(error)))

    def start(deliver: Deliver) -> Callable[[], object]:
        cancelled = threading.Event()
        threading.Thread(target=copy_context().run, args=(carry, deliver, cancelled), daemon=True).start()
        return cancelled.set

    return start
