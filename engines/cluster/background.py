"""An event loop on a thread of its own, through which plain threads use asynchronous streams."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Coroutine, Generator, Sequence
from concurrent.futures import Future
from contextlib import aclosing, closing
from queue import SimpleQueue
from typing import Any


class Background:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="terrarium-cluster", daemon=True).start()

    def start(self, work: Coroutine[Any, Any, Any]) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def merged(self, streams: Sequence[AsyncGenerator[Any, None]]) -> Generator[tuple[int, Any], None, None]:
        """Runs the streams together and yields (index of the stream, item). Closing it closes them."""
        arrivals: SimpleQueue[tuple[int, Any] | Future[None]] = SimpleQueue()

        async def read(index: int, stream: AsyncGenerator[Any, None]) -> None:
            async with aclosing(stream):
                async for item in stream:
                    arrivals.put((index, item))

        readers = [self.start(read(index, stream)) for index, stream in enumerate(streams)]
        try:
            for reader in readers:
                reader.add_done_callback(arrivals.put)
            for _ in readers:
                while not isinstance(arrival := arrivals.get(), Future):
                    yield arrival
                arrival.result()
        finally:
            for reader in readers:
                reader.cancel()

    def each(self, stream: AsyncGenerator[Any, None]) -> Generator[Any, None, None]:
        with closing(self.merged([stream])) as items:
            for _, item in items:
                yield item
