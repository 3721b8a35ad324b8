"""What every API request passes through: origin, key or login, body, and an end to its work if the client leaves."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.access import check_host, cross_origin_headers, preflight_headers
from api.bodies import read_json_body
from api.errors import explain
from api.guard import Guard
from hosting.settings import Settings

OPEN_PATH = "/health"


class Gate:
    """ASGI middleware. A route finds an exit stack in `request.state.cleanup`, closed however the request ends."""

    def __init__(
        self, app: ASGIApp, settings: Settings, count_response: Callable[[Scope, int], None], guard: Guard | None = None
    ) -> None:
        self._guard = guard or Guard(settings)
        self._app, self._settings, self._count_response = app, settings, count_response

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, started = Request(scope, receive), False
        added_headers: dict[str, str] = {}

        async def answer(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                MutableHeaders(scope=message).update(added_headers)
                self._count_response(scope, message["status"])
            await send(message)

        try:
            if self._settings.private and not self._settings.api_key:  # no outsider's page has the key
                check_host(request.headers)
            added_headers.update(cross_origin_headers(request.headers, self._settings.allowed_origins))
            if request.method == "OPTIONS" and "access-control-request-method" in request.headers:
                await Response(status_code=204, headers=preflight_headers(request.headers))(scope, receive, answer)
                return
            if scope["path"] != OPEN_PATH:
                self._guard.check_api(request)
            body = await read_json_body(request, self._settings.limits.body_bytes)
            MutableHeaders(scope=scope)["content-type"] = "application/json"
            async with AsyncExitStack() as request.state.cleanup:
                await self._run_while_connected(scope, body, receive, answer)
        except ClientDisconnect:
            pass
        except Exception as error:
            if started:
                raise
            await explain(error).response(scope["path"])(scope, receive, answer)

    async def _run_while_connected(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        replay: asyncio.Queue[Message] = asyncio.Queue()
        replay.put_nowait({"type": "http.request", "body": body})
        work = asyncio.ensure_future(self._app(scope, replay.get, send))
        leaving = asyncio.ensure_future(receive())  # after the body, the only message is the disconnect
        try:
            await asyncio.wait((work, leaving), return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            leaving.cancel()
            await asyncio.wait((work,))
        if not work.cancelled():
            work.result()
