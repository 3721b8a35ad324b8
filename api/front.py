"""What every request meets first, the page's and the API's alike."""

import asyncio
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.bodies import MOST_CONTAINERS, MOST_ITEMS, has_too_many_parts, read_body
from api.errors import ApiError, explain, root_of
from api.page_queue import PageQueue
from engines import BusyError
from hosting.admission import Admission, Visitor
from server.addresses import visitor_at

_STATIC_ROOTS = ("assets", "static", "svelte")  # opening the page fetches a hundred of these


class Front:
    """ASGI middleware. It names the visitor, and hangs up on one who does not read their stream."""

    def __init__(self, app: ASGIApp, admission: Admission) -> None:
        self._app, self._admission = app, admission

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        host, _ = scope.get("client") or ("", 0)  # uvicorn has already applied a known proxy's X-Forwarded-For
        scope[Visitor.SCOPE_KEY] = Visitor(self._admission, visitor_at(host))
        clock, stall = asyncio.get_running_loop().time, asyncio.timeout(None)
        streaming, patience = False, self._admission.limits.stall_seconds

        async def send_in_time(message: Message) -> None:
            """The time adds up over a stream, so that reading a trickle is no better than reading nothing."""
            nonlocal streaming, patience
            if message["type"] == "http.response.start":
                streaming = Headers(scope=message).get("content-type", "").startswith("text/event-stream")
            if not streaming or stall.expired():
                await send(message)
                return
            stall.reschedule(deadline := clock() + patience)
            try:
                await send(message)
            finally:
                patience = deadline - clock()
                with suppress(RuntimeError):  # it has run out
                    stall.reschedule(None)

        try:
            async with stall:
                await self._app(scope, receive, send_in_time)
        except TimeoutError:
            if not stall.expired():
                raise
            self._admission.count_refusal("stall")


class PageLimits:
    """ASGI middleware that holds Gradio's own endpoints to the limits. The API's gate does so for our routes."""

    def __init__(self, app: ASGIApp, admission: Admission, queue: PageQueue) -> None:
        self._app, self._admission, self._queue = app, admission, queue

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reading = scope.get("method") in ("GET", "HEAD")
        if scope["type"] != "http" or (reading and root_of(scope["path"]) in _STATIC_ROOTS):
            await self._app(scope, receive, send)
            return
        try:
            body: bytes | None = await self._checked_body(Request(scope, receive))
        except ClientDisconnect:
            return
        except (ApiError, BusyError) as error:
            refusal = explain(error)
            await JSONResponse({"detail": str(refusal)}, refusal.status, refusal.headers)(scope, receive, send)
            return

        async def replay() -> Message:
            nonlocal body
            if body is None:
                return await receive()
            message, body = {"type": "http.request", "body": body}, None
            return message

        await self._app(scope, replay, send)

    async def _checked_body(self, request: Request) -> bytes:
        path, admission = request.scope["path"], self._admission
        # No tab sends a file as a form. Gradio would store anyone's, and serve it back.
        form = "multipart/" in request.headers.get("content-type", "").lower()
        if "/gradio_api/" in path and (form or path.rstrip("/").endswith("/upload")):
            admission.count_refusal("size")
            raise ApiError(413, "This server stores no uploads.")
        body = await read_body(request, admission.limits.page_body_bytes)
        if has_too_many_parts(body):
            admission.count_refusal("size")
            most = f"{MOST_CONTAINERS:,} objects and lists, or {MOST_ITEMS:,} items"
            raise ApiError(413, f"The request is over the limit of {most}.")
        if request.method == "POST" and ("/queue/join" in path or "/call/" in path) and self._queue.full:
            admission.count_refusal("full")
            raise BusyError("The server is busy. Try again in a few seconds.")
        return body
