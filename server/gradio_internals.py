"""Every touch of Gradio's internals, whose version is pinned. `tests/test_gradio_internals.py` lists their tests."""

import asyncio
import logging
import secrets
import time
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import gradio as gr
from fastapi import HTTPException
from gradio import networking, queueing, routes, tunneling
from gradio.context import LocalContext
from gradio.exceptions import ChecksumMismatchError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from hosting.admission import Admission
from server.connections import Connection
from ui.page import Page

#: Arguments of `launch`. Without this one Gradio gives up, and advises a share link, if its first page takes 3 seconds.
LAUNCH_OPTIONS: dict[str, Any] = {"_frontend": False}
_QUEUE_POLL_SECONDS = 0.02  # at Gradio's own millisecond, an idle queue takes time from a compute thread
_LONGEST_SESSION_ID = 100  # clients make these up; Gradio's own have up to 36 characters


def log_failures() -> None:
    """For the whole process. Gradio prints a handler's failure itself, past our filter, and quotes a refused input."""
    logged = vars(traceback) | {"print_exc": lambda: logging.getLogger("gradio").exception("A page event failed")}
    for module in (queueing, routes):
        vars(module)["traceback"] = SimpleNamespace(**logged)


def after_launch(page: gr.Blocks, admission: Admission) -> None:
    page.config["space_id"] = None  # or the page would ask the hub for a header to float over ours
    page.server.config.http_protocol_class = partial(Connection, admission)  # type: ignore[assignment]


def send_last_updates(page: gr.Blocks, seconds: float) -> None:
    """Closing the page drops the updates that it has not yet sent."""
    deadline = time.monotonic() + seconds
    while any(list(page._queue.pending_event_ids_session.values())) and time.monotonic() < deadline:
        time.sleep(0.02)


def open_tunnel(host: str, port: int) -> str:
    """The share link's address. Blocks, and raises with a cause that the host can act on."""
    binary, relay = Path(tunneling.BINARY_PATH), {"share_server_address": None, "share_server_tls_certificate": None}
    try:
        return networking.setup_tunnel(local_host=host, local_port=port, share_token=secrets.token_urlsafe(32), **relay)
    except ChecksumMismatchError:
        binary.unlink(missing_ok=True)  # Gradio checks only what it has just fetched, and would run this next time
        problem = f"The download of the tunnel's program had the wrong checksum, so {binary} was deleted."
    except Exception as error:
        chain = [error, *([error.__cause__] if error.__cause__ else [])]
        problem = " ".join(" ".join(str(link).split()) or type(link).__name__ for link in chain).rstrip(".") + "."
        if type(error).__module__.startswith("httpx"):  # the only request whose failure Gradio does not wrap
            problem = f"The tunnel's program could not be fetched: {problem} Save {tunneling.BINARY_URL} as {binary}."
    raise ConnectionError(problem)


def tunnels(port: int | None = None) -> list[tunneling.Tunnel]:
    return [tunnel for tunnel in tunneling.CURRENT_TUNNELS if port in (None, tunnel.local_port)]


class GradioServer:
    """Gradio's application, with bounds on its queue and sessions, which keep whatever a client sends."""

    def __init__(self, gradio_app: Any, admission: Admission) -> None:
        self.app: ASGIApp = gradio_app.middleware_stack or gradio_app.build_middleware_stack()
        self._page: gr.Blocks = gradio_app.get_blocks()
        self._outermost, self._queue, self._admission = gradio_app, self._page._queue, admission
        self._oldest_unread: dict[str, object] = {}  # by session, at the last sweep
        limits = admission.limits
        # To Gradio an event in our queue is running, and such events must not keep out those that open a page.
        admitted = limits.running_requests + admission.traffic.waiting_requests
        self._queue.max_thread_count = limits.running_events + admitted
        self._queue.sleep_when_free = self._queue.progress_update_sleep_when_free = _QUEUE_POLL_SECONDS
        if isinstance(self._page, Page):  # inside Gradio's application, and so behind whatever guards that
            gradio_app.add_route("/page/{path:path}", partial(self._answer_page, self._page), methods=["GET", "POST"])

    @asynccontextmanager
    async def behind(self, middleware: ASGIApp) -> AsyncIterator[None]:
        """A middleware given to Gradio would sit behind its CORS layer, which answers every preflight itself."""
        self._outermost.middleware_stack = middleware
        sweeping = asyncio.create_task(self._keep_sweeping())
        try:
            yield
        finally:
            sweeping.cancel()
            self._outermost.middleware_stack = self.app  # Gradio starts again if another program has taken its port

    @property
    def queue_full(self) -> bool:
        return len(self._queue) >= self._admission.limits.running_events

    def share_context(self) -> None:
        """As in Gradio's own handlers. From this `spaces` learns which sockets a ZeroGPU worker must close."""
        LocalContext.blocks.set(self._page)

    async def _answer_page(self, page: Page, request: Request) -> Response:
        app = self._outermost
        if (app.auth or app.auth_dependency) and await app.get_current_user(request) is None:
            raise HTTPException(401, "Not authenticated")  # a host's own launch may use Gradio's login
        self.share_context()
        LocalContext.request.set(gr.Request(request))  # whose headers tell `spaces` which visitor's quota to use
        return page.answer(request.path_params["path"], request)

    async def _keep_sweeping(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._admission.limits.stall_seconds)
            await self._drop_unread()
            self._forget_contents()

    async def _drop_unread(self) -> None:
        """End the events of sessions that have read nothing since the last sweep, and drop their answers."""
        mailboxes, events = self._queue.pending_messages_per_session, self._queue.pending_event_ids_session
        before = self._oldest_unread
        self._oldest_unread = {session: box._queue[0] for session, box in mailboxes.items() if not box.empty()}
        unread = [session for session, message in self._oldest_unread.items() if before.get(session) is message]
        for _ in unread:
            self._admission.count_refusal("stall")
        # Gradio keeps the newest 2,000 mailboxes, but every session's list of events.
        evicted = [session for session in events if session not in mailboxes]
        for session in (*unread, *evicted, *filter(_oversized, mailboxes)):
            await self._queue.clean_events(session_hash=session)
            mailboxes.pop(session, None)
            events.pop(session, None)

    def _forget_contents(self) -> None:
        sessions = self._page.state_holder
        for session, state in list(sessions.session_data.items()):
            state.config_values.clear()  # every input and output, copied for deep links, which we do not offer
            if _oversized(session):
                del sessions.session_data[session], sessions.time_last_used[session]
        running = {event.session_hash for job in self._queue.active_jobs for event in job or ()}
        for session in self._page.pending_diff_streams.keys() - running:  # left by calls that skip the queue
            del self._page.pending_diff_streams[session]
        self._queue.event_analytics.clear()
        self._page.app.iterators_to_reset.intersection_update(self._queue.event_ids_to_events)


def _oversized(session: str) -> bool:
    return len(session) > _LONGEST_SESSION_ID
