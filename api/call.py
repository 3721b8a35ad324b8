"""What a route works with: the server's models and settings, for the length of one request."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from api.errors import ApiError
from engines import CatalogEntry, Engine, ModelPool
from hosting.admission import Visitor
from hosting.counters import Counters
from hosting.fresh_catalog import refresh
from hosting.generation import admit_load, loaded, served
from hosting.offload import Result, offload
from hosting.settings import Settings


@dataclass(frozen=True)
class Call:
    pool: ModelPool
    settings: Settings
    counters: Counters
    cleanup: AsyncExitStack
    visitor: Visitor
    path_model: str | None = None  # a model named in the path beats one in the body
    size: int = 0  # of the body

    async def offload(self, work: Callable[[], Result]) -> Result:
        """Do a piece of this request's work off the event loop. A request that is cancelled stops between pieces."""
        return await offload(work, self.size)

    def entry(self, name: str | None = None) -> CatalogEntry:
        """Names are only ever looked up in the catalog."""
        catalog, name = self.pool.catalog, self.path_model or name
        if name and name in catalog:
            return catalog[name]
        if not name or self.settings.any_model_name:
            return catalog.default
        message = f"There is no model {name!r:.100}. Choose one of: {', '.join(entry.id for entry in catalog)}."
        raise ApiError(404, message, code="model_not_found", param="model")

    async def engine(self, name: str | None = None, *, whole: bool = False) -> Engine:
        """Wait for a slot and a model, which then stays loaded until the request ends. Raises `BusyError`.

        `whole` says that the client is sent nothing before the end.
        """
        model_id = await self._model_id(name)
        ticket = self.cleanup.enter_context(self.visitor.admit()[0])
        async with self.visitor.admission.patience():
            await ticket.wait()
        return await self.cleanup.enter_async_context(served(self.pool, model_id, ticket, whole=whole))

    async def tokenizer(self, name: str | None = None) -> Engine:
        """As `engine`, for a route that only encodes or decodes, and so need not wait behind replies."""
        model_id = await self._model_id(name)
        admit_load(self.pool, model_id, self.visitor)
        return await loaded(self.cleanup.enter_context(self.pool.lease(model_id)))

    async def _model_id(self, name: str | None) -> str:
        catalog = self.pool.catalog
        wanted = self.path_model or name or catalog.default.id
        if wanted not in catalog or catalog[wanted].run:  # training may have added a checkpoint, or removed this one
            await refresh(catalog)
        return self.entry(name).id


async def _call(request: Request) -> Call:
    server = request.app.state
    if "/v1/models" in request.scope["path"]:
        await refresh(server.pool.catalog)
    visitor, path_model = request.scope[Visitor.SCOPE_KEY], request.path_params.get("model")
    size = len(await request.body())
    return Call(server.pool, server.settings, server.counters, request.state.cleanup, visitor, path_model, size)


ThisCall = Annotated[Call, Depends(_call)]
