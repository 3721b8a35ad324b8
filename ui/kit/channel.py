"""How the page's scripts ask for work: submit, admit, stream, stop and refuse. `static/channel.js` is the other half.

A call is one `POST /page/NAME`. Its answer is a stream of server-sent events, each a patch of the last update, and a
refusal is the last update, {"refusal"}. However a call ends, its work is stopped and its tickets are left.

Gradio's queue would not serve here: it reloads the page after a dropped connection, and tells a script neither that nor
an ended login from any other failure.
"""

import asyncio
import json
import logging
import time
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import ExitStack, aclosing, contextmanager
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from engines import EngineError, RequestError
from evaluation.user_files import UserFileError
from hosting.admission import Visitor
from hosting.limits import LimitError
from hosting.offload import LARGE, offload
from hosting.slots import Ticket
from ui.kit.patches import patch

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 5.0  # the script takes a much longer silence for a lost connection
_SLICE_SECONDS = 0.1

Shape = TypeVar("Shape", bound=BaseModel)
Item = TypeVar("Item")
Update = dict[str, Any]
Updates = AsyncGenerator[Update, None]


class Work(Protocol):
    def stop(self) -> None: ...


class Nothing(BaseModel):
    """The shape of a call that takes no data."""


@dataclass
class Call(Generic[Shape]):
    request: Shape
    size: int  # in bytes, for `offload`
    visitor: Visitor
    headers: Mapping[str, str]
    _channel: "Channel"
    _cleanup: ExitStack

    def admit(self, count: int = 1) -> list[Ticket]:
        """A ticket for each of `count` models. Raises `BusyError`."""
        return [self._cleanup.enter_context(ticket) for ticket in self.visitor.admit(count)]

    def track(self, **columns: Work) -> None:
        """Let Stop find this work, by the random id that the script gave the call."""
        call_id, running = self.headers.get("x-call", ""), self._channel.running
        running[call_id] = columns
        self._cleanup.callback(running.pop, call_id, None)
        self._cleanup.callback(_stop, columns)

    async def gather(self, items: Iterator[Item]) -> list[Item]:
        """Make the items off the event loop, in slices, so that the work ends if the visitor leaves."""
        gathered: list[Item] = []

        def advance() -> bool:
            deadline = time.monotonic() + _SLICE_SECONDS
            for item in items:
                gathered.append(item)
                if time.monotonic() >= deadline:
                    return True
            return False

        turns, large = self._channel.turns, self.size > LARGE
        # One small call and one large: more would only fight over the GIL. No visitor fills either queue.
        own, shared = (turns.setdefault(key, asyncio.Lock()) for key in ((self.visitor.address, large), large))
        async with own, shared:
            while await offload(advance, self.size):
                pass
        return gathered


class _Stop(BaseModel):
    call: str
    column: str | None = None


class Channel:
    def __init__(self) -> None:
        self.handlers: dict[str, Callable[[Request], Updates]] = {}
        self.running: dict[str, Mapping[str, Work]] = {}
        self.turns = WeakValueDictionary[object, asyncio.Lock]()
        self.on("stop", _Stop, self._stop)

    def on(
        self, name: str, shape: type[Shape], answer: Callable[[Call[Shape]], Updates], *, heavy: bool = False
    ) -> None:
        """`answer` yields fresh plain data, or raises an error whose message is written for the visitor.

        A `heavy` call takes no slot, but counts as a request if its input is large.
        """

        async def updates(http: Request) -> Updates:
            body, visitor = await http.body(), http.scope[Visitor.SCOPE_KEY]
            try:
                with ExitStack() as cleanup:
                    if heavy and len(body) > LARGE:
                        cleanup.enter_context(_counted(visitor))
                    request = await offload(lambda: _read(shape, body), len(body))
                    async with aclosing(answer(Call(request, len(body), visitor, http.headers, self, cleanup))) as own:
                        async for update in own:
                            yield update
            except (EngineError, LimitError, UserFileError) as error:
                yield {"refusal": str(error)}
            except Exception as error:
                log.exception("A call from the page failed")
                yield {"refusal": f"The request failed ({type(error).__name__}). The server's log has the details."}

        self.handlers[name] = updates

    def answer(self, name: str, http: Request) -> Response:
        """Cancel the response when its client leaves."""
        if name not in self.handlers:
            return JSONResponse({"detail": "This server has no such call. Reload the page."}, 404)
        return _EventStream(_events(self.handlers[name](http)))

    async def _stop(self, call: Call[_Stop]) -> Updates:
        """A stopped reply goes on to send its last text and figures, which closing its connection would cut off."""
        _stop(self.running.get(call.request.call, {}), call.request.column)
        yield {}


def _stop(columns: Mapping[str, Work], only: str | None = None) -> None:
    for name, work in columns.items():
        if only in (None, name):
            work.stop()


@contextmanager
def _counted(visitor: Visitor) -> Iterator[None]:
    with visitor.admit()[0] as ticket, ticket.aside():
        yield


def _read(shape: type[Shape], body: bytes) -> Shape:
    try:
        return shape.model_validate(json.loads(body))  # pydantic's own parser refuses half a surrogate pair
    except (ValidationError, ValueError, RecursionError):
        advice = "Remove any broken characters, clear the conversation, or reload the page."
        raise RequestError(f"The server cannot read this request. {advice}") from None


async def _events(updates: Updates) -> AsyncGenerator[str, None]:
    """Only an update that differs is sent."""
    last: Update | None = None
    async with aclosing(updates):
        while True:
            step = asyncio.ensure_future(anext(updates, None))
            try:
                while not (await asyncio.wait([step], timeout=HEARTBEAT_SECONDS))[0]:
                    yield ":\n\n"
            finally:
                if step.cancel():
                    await asyncio.wait([step])
            if (update := step.result()) is None:
                break
            if update != last:
                yield f"data: {json.dumps(patch(last, update), separators=(',', ':'))}\n\n"
                last = update
    yield "event: end\n\n"


class _EventStream(StreamingResponse):
    def __init__(self, events: AsyncGenerator[str, None]) -> None:
        unbuffered = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        super().__init__(events, headers=unbuffered, media_type="text/event-stream")
        self._events = events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._events):
            await self.stream_response(send)
