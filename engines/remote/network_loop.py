"""One thread carries every remote request, so that blocking and async callers share one implementation."""

import asyncio
import queue
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from engines.errors import GenerationError
from engines.protocol import Delta

THREAD_NAME = "terrarium-remote"

T = TypeVar("T")
#: Makes a request, and passes each delta to its argument. The last has a finish reason.
Exchange = Callable[[Callable[[Delta], None]], Coroutine[Any, Any, None]]
_Arrival = tuple[int, Delta] | BaseException

_starting = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    global _loop
    with _starting:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name=THREAD_NAME, daemon=True).start()
    return asyncio.run_coroutine_threadsafe(work, _loop)


class Exchanges:
    """The requests of one engine. They start with the iteration, and closing the stream cancels them."""

    def __init__(self) -> None:
        self._running: set[Future[None]] = set()
        self._closed = False

    def __len__(self) -> int:
        return len(self._running)

    def stream(self, exchanges: Sequence[Exchange]) -> Generator[tuple[int, Delta], None, None]:
        arrivals: queue.SimpleQueue[_Arrival] = queue.SimpleQueue()
        requests = [self._start(index, exchange, arrivals.put) for index, exchange in enumerate(exchanges)]
        try:
            unfinished = len(requests)
            while unfinished:
                index, delta = _unpack(arrivals.get())
                unfinished -= delta.finish_reason is not None
                yield index, delta
        finally:
            for request in requests:
                request.cancel()

    async def astream(self, exchange: Exchange) -> AsyncGenerator[Delta, None]:
        arrivals: asyncio.Queue[_Arrival] = asyncio.Queue()
        caller = asyncio.get_running_loop()

        def deliver(arrival: _Arrival) -> None:
            with suppress(RuntimeError):  # the caller's loop has closed
                caller.call_soon_threadsafe(arrivals.put_nowait, arrival)

        request, finished = self._start(0, exchange, deliver), False
        try:
            while not finished:
                _, delta = _unpack(await arrivals.get())
                finished = delta.finish_reason is not None
                yield delta
        finally:
            request.cancel()

    def close(self) -> None:
        self._closed = True
        for request in list(self._running):
            request.cancel()

    def _start(self, index: int, exchange: Exchange, deliver: Callable[[_Arrival], None]) -> Future[None]:
        def ended(request: Future[None]) -> None:
            self._running.discard(request)
            if request.cancelled():  # if the caller did that, it is no longer listening
                deliver(GenerationError("The model was unloaded. Try again."))
            elif error := request.exception():
                deliver(error)

        if self._closed:
            raise GenerationError("The model was unloaded. Try again.")
        request = submit(exchange(lambda delta: deliver((index, delta))))
        self._running.add(request)
        request.add_done_callback(ended)
        return request


def _unpack(arrival: _Arrival) -> tuple[int, Delta]:
    if isinstance(arrival, BaseException):
        raise arrival
    return arrival
