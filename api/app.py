"""Puts the routes together as an application of their own, and sets it in front of Gradio's."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, Path, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from api import tokenizer, worker
from api.errors import OPENAI_ROOTS, explain, root_of
from api.front import Front, PageLimits
from api.gate import OPEN_PATH, Gate
from api.guard import Guard
from api.health import Health
from api.metrics import Metrics
from api.openai import chat, completions, models
from api.page_queue import PageQueue
from engines import ModelPool
from hosting.admission import Admission
from hosting.counted_pool import counters_of
from hosting.settings import Settings

_ROOTS = {*OPENAI_ROOTS, "health", "stats", "decode", "generate", "chat", "metrics", "openapi.json"}
_THREADS = 64  # Python gives two cores six, which a few long texts to tokenize would keep from everyone else
_ERRORS: dict[int | str, dict] = {"4XX": {"description": "A bad request"}, 503: {"description": "Busy, or no model"}}


def create_api(pool: ModelPool, settings: Settings, guard: Guard | None = None) -> FastAPI:
    api = FastAPI(title="Terrarium", version="1", docs_url=None, redoc_url=None, responses=_ERRORS)
    api.state.pool, api.state.settings, api.state.counters = pool, settings, counters_of(pool)
    api.state.admission = Admission(settings.limits, api.state.counters, public=not settings.private)
    metrics = Metrics(pool, api.state.counters)

    for router in (models.router, chat.router, completions.router, worker.router):
        api.include_router(router)
    # A model's id may hold a slash, as a repository's name does.
    api.add_api_route("/v1/models/{model:path}", models.retrieve_model)
    for router in (models.router, chat.router, completions.router, tokenizer.router):
        api.include_router(router, prefix="/models/{model:path}", dependencies=[Depends(_model_in_path)])
    health = Health(pool).health
    api.add_api_route(OPEN_PATH, health)
    api.add_api_route(OPEN_PATH, health, methods=["HEAD"], include_in_schema=False)  # as uptime monitors ask
    api.add_api_route("/metrics", metrics.metrics, response_class=Response)

    # The gate answers for every other exception.
    api.add_exception_handler(RequestValidationError, _refuse)
    api.add_exception_handler(HTTPException, _refuse)
    api.add_middleware(Gate, settings=settings, count_response=metrics.count_response, guard=guard)
    return api


def in_front_of_page(api: FastAPI) -> Callable[[FastAPI], AbstractAsyncContextManager[None]]:
    """A `lifespan` for Gradio's application, which hands our paths to `api` before Gradio's middleware sees them.

    Routes or middleware given to Gradio would sit behind its own CORS layer, which answers every preflight itself.
    """

    @asynccontextmanager
    async def lifespan(gradio_app: FastAPI) -> AsyncIterator[None]:
        admission = api.state.admission
        queue = PageQueue(gradio_app.get_blocks(), admission)  # type: ignore[attr-defined]
        page = PageLimits(gradio_app.middleware_stack or gradio_app.build_middleware_stack(), admission, queue)

        async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
            ours = scope["type"] == "http" and root_of(scope["path"]) in _ROOTS
            await (api if ours else page)(scope, receive, send)

        gradio_app.middleware_stack = Front(dispatch, admission)
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        sweeping = asyncio.create_task(queue.keep_sweeping())
        try:
            yield
        finally:
            sweeping.cancel()

    return lifespan


async def _model_in_path(model: Annotated[str, Path(description="A model's id or alias.")]) -> None:
    """Declares the parameter for /openapi.json. `Call` reads it."""


async def _refuse(request: Request, error: Exception) -> Response:
    return explain(error).response(request.scope["path"])
