"""Looking for new checkpoints while the server runs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from starlette.types import ASGIApp, Receive, Scope, Send

from engines import Catalog

_reader = ThreadPoolExecutor(1, "terrarium-catalog")  # so that a slow disk takes no thread from other work


async def refresh(catalog: Catalog) -> None:
    await asyncio.get_running_loop().run_in_executor(_reader, catalog.refresh)


class RefreshWithPage:
    """ASGI middleware. It looks before the page is sent, so that all of its load handlers see the same models."""

    def __init__(self, app: ASGIApp, catalog: Catalog) -> None:
        self._app, self._catalog = app, catalog

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] == "/":
            await refresh(self._catalog)
        await self._app(scope, receive, send)
