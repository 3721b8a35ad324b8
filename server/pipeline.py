"""The one middleware. Every request, the page's or the API's, is identified, checked, read and then dispatched."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from fastapi import FastAPI
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.errors import explain, root_of
from api.routes import ROOTS
from engines import BusyError, UnloadedError
from hosting.admission import Admission, Visitor
from hosting.fresh_catalog import refresh
from server.access import ApiAccess, PageAccess
from server.addresses import visitor_at
from server.bodies import check_parts, read_body, refuse_uploads
from server.gradio_internals import GradioServer

_STATIC_ROOTS = ("assets", "static", "svelte", "page")  # opening the page fetches a hundred of these


class Pipeline:
    def __init__(self, api: FastAPI, api_access: ApiAccess, page_access: PageAccess | None) -> None:
        """Without `page_access`, Gradio's own middleware must guard the page."""
        self._api, self._api_access, self._page_access = api, api_access, page_access
        self._admission: Admission = api.state.admission

    @asynccontextmanager
    async def lifespan(self, gradio_app: FastAPI) -> AsyncIterator[None]:
        """For Gradio's `app_kwargs`."""
        self._loop = asyncio.get_running_loop()
        self._stopping = self._loop.create_future()
        self._gradio = GradioServer(gradio_app, self._admission)
        async with self._gradio.behind(self):
            yield

    def stop(self) -> None:
        """From any thread. API requests that have no answer yet get a 503, as do later ones."""
        self._loop.call_soon_threadsafe(self._stopping.cancel)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        if scope["type"] != "http":
            return await self._gradio.app(scope, receive, send)
        request, for_api = Request(scope, receive), root_of(scope["path"]) in ROOTS
        # uvicorn has already applied a known proxy's X-Forwarded-For.
        visitor = Visitor(self._admission, visitor_at(request.client.host if request.client else ""))
        scope[Visitor.SCOPE_KEY] = visitor
        access = self._api_access if for_api else self._page_access
        reply = _Reply(send, access.headers(request) if access else {}, self._admission)
        try:
            async with reply.in_time(), AsyncExitStack() as request.state.cleanup:
                is_static = request.method in ("GET", "HEAD") and root_of(scope["path"]) in _STATIC_ROOTS
                request.state.cleanup.enter_context(self._admission.open_call(visitor.address, free=is_static))
                await (self._serve_api if for_api else self._serve_page)(request, visitor, reply)
        except ClientDisconnect:
            pass
        except Exception as error:
            if reply.status:
                raise
            refusal = explain(error)
            if refusal.status != 408:  # closing on a client that is still sending would lose the answer
                refusal.headers = {**(refusal.headers or {}), "Connection": "keep-alive"}
            await refusal.response(scope["path"])(scope, receive, reply.send)
        finally:
            if for_api and reply.status:
                self._api.state.metrics.count_response(scope, reply.status)
        return None

    async def _serve_api(self, request: Request, visitor: Visitor, reply: "_Reply") -> None:
        own_answer = self._api_access.check(request)
        body = await read_body(request, visitor, self._admission.limits.body_bytes)
        self._gradio.share_context()
        await self._until_left(own_answer or self._api, request, body, reply)

    async def _until_left(self, app: ASGIApp, request: Request, body: bytes, reply: "_Reply") -> None:
        """The work ends if the client leaves."""
        replay = _replay(body, asyncio.Queue().get)
        work = asyncio.ensure_future(app(request.scope, replay, reply.send))
        leaving = asyncio.ensure_future(request.receive())  # after the body, the only message is the disconnect
        try:
            await asyncio.wait((work, leaving, self._stopping), return_when=asyncio.FIRST_COMPLETED)
            if reply.status and not (work.done() or leaving.done()):  # a stream ends itself, with an error event
                await asyncio.wait((work, leaving), return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            leaving.cancel()
            await asyncio.wait((work,))
        if not work.cancelled():
            work.result()
        elif self._stopping.done() and not reply.status:
            raise UnloadedError

    async def _serve_page(self, request: Request, visitor: Visitor, reply: "_Reply") -> None:
        path = request.scope["path"]
        refuse_uploads(request, visitor)
        own_answer = self._page_access and self._page_access.check(request)
        body = await read_body(request, visitor, self._admission.limits.page_body_bytes)
        await check_parts(body, visitor)
        if request.method == "POST" and ("/queue/join" in path or "/call/" in path) and self._gradio.queue_full:
            self._admission.count_refusal("full")
            raise BusyError("The server is busy. Try again in a few seconds.")
        if path == "/" and not own_answer:  # so that the page lists new checkpoints
            await refresh(self._api.state.pool.catalog)
        if root_of(path) == "page":
            await self._until_left(self._gradio.app, request, body, reply)
        else:
            await (own_answer or self._gradio.app)(request.scope, _replay(body, request.receive), reply.send)


def _replay(body: bytes, afterwards: Receive) -> Receive:
    unread = [body]

    async def receive() -> Message:
        return {"type": "http.request", "body": unread.pop()} if unread else await afterwards()

    return receive


class _Reply:
    """Adds our headers to a response, and hangs up on a client that does not read it."""

    def __init__(self, send: Send, headers: dict[str, str], admission: Admission) -> None:
        self._send, self._headers, self._admission = send, headers, admission
        self._stall, self._patience, self._streaming = asyncio.timeout(None), admission.limits.stall_seconds, False
        self.status = 0  # until the response has started

    @asynccontextmanager
    async def in_time(self) -> AsyncIterator[None]:
        try:
            async with self._stall:
                yield
        except TimeoutError:
            if not self._stall.expired():
                raise
            self._admission.count_refusal("stall")

    async def send(self, message: Message) -> None:
        """The time adds up over a stream, so that reading a trickle is no better than reading nothing."""
        if message["type"] == "http.response.start":
            (headers := MutableHeaders(scope=message)).update(self._headers)
            self.status = message["status"]
            self._streaming = headers.get("content-type", "").startswith("text/event-stream")
        clock = asyncio.get_running_loop().time
        self._expire_at(deadline := clock() + self._patience)
        try:
            await self._send(message)
        finally:
            self._expire_at(None)
            if self._streaming:
                self._patience = deadline - clock()

    def _expire_at(self, deadline: float | None) -> None:
        with suppress(RuntimeError):  # it has run out, or this is a refusal sent after it
            self._stall.reschedule(deadline)
