"""Functions that a view's script awaits as `server.NAME(data)`, for work that is too heavy for the event loop."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

import gradio as gr
from starlette.responses import JSONResponse, Response

from hosting.admission import Visitor
from hosting.offload import LARGE, offload
from ui.kit.channel import REFUSALS

_SLICE_SECONDS = 0.1


@contextmanager
def counted(visitor: Visitor, size: int) -> Iterator[None]:
    """Work on a large input counts as a request, though it takes no slot. Raises `BusyError`."""
    if size <= LARGE:
        yield
        return
    with visitor.admit()[0] as ticket, ticket.aside():
        yield


def heavy_call(write: Callable[[object], Iterator[str]]) -> Callable[..., Awaitable[Response]]:
    """`write` yields its answer's JSON in pieces, since Gradio would walk every part of a value on the event loop.

    It runs in slices, until it ends or its visitor leaves. A refusal is answered with {"refusal"}.
    """
    turns = asyncio.Lock(), asyncio.Lock()  # one small call and one large: more would only fight over the GIL
    own_turns = WeakValueDictionary[object, asyncio.Lock]()  # so that no visitor fills either queue

    async def call(data: object, request: gr.Request) -> Response:
        size, pieces, body = len(await request.body()), write(data), bytearray()

        def advance() -> bool:
            deadline = time.monotonic() + _SLICE_SECONDS
            for piece in pieces:
                body.extend(piece.encode(errors="backslashreplace"))  # half a surrogate pair becomes JSON's escape
                if time.monotonic() >= deadline:
                    return True
            return False

        try:
            with counted(visitor := request.scope[Visitor.SCOPE_KEY], size):
                async with own_turns.setdefault((visitor.address, size > LARGE), asyncio.Lock()), turns[size > LARGE]:
                    while not await request.is_disconnected():
                        if not await offload(advance, size):
                            return Response(bytes(body), media_type="application/json")
            return Response(status_code=499)
        except REFUSALS as error:
            return JSONResponse({"refusal": str(error)})

    call.__name__ = write.__name__
    return call
