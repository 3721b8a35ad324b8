"""Takes blocking work, such as tokenizing or rendering, off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")

LARGE = 32_000  # characters or bytes
# Such work takes up to a hundred times its input in memory, so large inputs take turns, and small ones pass them.
_for_large = ThreadPoolExecutor(1, "terrarium-large")
_for_small = ThreadPoolExecutor(32, "terrarium-small")


async def offload(work: Callable[[], Result], size: int = 0) -> Result:
    """`size` is that of the input. If the caller is cancelled, work that has not started is dropped."""
    return await asyncio.get_running_loop().run_in_executor(_for_large if size > LARGE else _for_small, work)
