"""Gathers a stream's items into fewer messages."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TypeVar

Item = TypeVar("Item")


async def in_batches(
    items: AsyncGenerator[Item, None], gather_seconds: Callable[[], float], heartbeat_seconds: float
) -> AsyncGenerator[list[Item], None]:
    """The first item and the last go out at once, and those between are gathered. Silence gives an empty batch."""
    gathered: list[Item] = []
    arrived = asyncio.Event()

    async def gather() -> None:
        async with aclosing(items):
            async for item in items:
                gathered.append(item)
                arrived.set()

    gathering = asyncio.create_task(gather())
    gathering.add_done_callback(lambda _: arrived.set())
    try:
        while gathered or not gathering.done():
            try:
                async with asyncio.timeout(heartbeat_seconds):
                    await arrived.wait()
            except TimeoutError:
                pass
            arrived.clear()
            batch, gathered = gathered, []
            if batch or not gathering.done():
                yield batch
            if batch:
                await asyncio.wait([gathering], timeout=gather_seconds())
        gathering.result()
    finally:
        gathering.cancel()
