"""Looking for new checkpoints while the server runs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from engines import Catalog

_reader = ThreadPoolExecutor(1, "terrarium-catalog")  # so that a slow disk takes no thread from other work


async def refresh(catalog: Catalog) -> None:
    await asyncio.get_running_loop().run_in_executor(_reader, catalog.refresh)
