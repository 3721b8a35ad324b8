"""The released way to put the API in front of a page of one's own. `api` offers these names; `launch` needs none."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from fastapi import FastAPI
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from api.errors import ApiError
from api.routes import build_routes
from engines import ModelPool
from hosting.public_address import PublicAddress
from hosting.settings import Settings
from server.access import ApiAccess, LoginPage, PageAccess
from server.guard import Guard
from server.pipeline import Pipeline

__all__ = ["Door", "Guard", "create_api", "in_front_of_page"]


def create_api(pool: ModelPool, settings: Settings, guard: Guard | None = None) -> FastAPI:
    """For `in_front_of_page`."""
    api = build_routes(pool, settings)
    api.state.access = ApiAccess(settings, guard or Guard(settings))
    return api


def in_front_of_page(api: FastAPI) -> Callable[[FastAPI], AbstractAsyncContextManager[None]]:
    """A `lifespan` for Gradio's application."""
    return Pipeline(api, api.state.access, None).lifespan


class Door:
    """The page's access checks, as a middleware for Gradio's application."""

    def __init__(
        self, app: ASGIApp, settings: Settings, guard: Guard, address: PublicAddress, login_page: LoginPage
    ) -> None:
        self._app, self._access = app, PageAccess(settings, guard, address, login_page)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        try:
            answer = self._access.check(Request(scope)) if scope["type"] == "http" else None
        except ApiError as refusal:
            answer = refusal.response(scope["path"])
        return await (answer or self._app)(scope, receive, send)
