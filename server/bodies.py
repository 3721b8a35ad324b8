"""Reads a request's body within the limits on its size, its speed and the memory that all bodies may take."""

import asyncio
import json

from starlette.requests import Request

from api.errors import ApiError, root_of
from api.routes import ROOTS
from engines import format_bytes
from evaluation.messages import outside_strings
from hosting.admission import Visitor
from hosting.offload import offload

FULL_BODY_CALLS = 30  # what a body at the limit adds to a request's cost, since it takes memory and time to parse
LARGE_BODY_BYTES = 128_000
MOST_CONTAINERS, MOST_ITEMS = 20_000, 200_000  # in a call from the page: room for a few thousand turns
_FORM_BYTES = 32_000  # room for the longest link in a login form
_SLOWEST_BYTES_PER_SECOND = 2_000


async def read_body(request: Request, visitor: Visitor, limit: int) -> bytes:
    """Stops at the limit, whatever length was declared. A large body stays in its socket until there is room for it."""
    admission, body, clock = visitor.admission, bytearray(), asyncio.get_running_loop().time
    if not _takes_data(request):
        limit = min(limit, _FORM_BYTES)
    patience = stall_seconds = admission.limits.stall_seconds

    def check_size(size: int) -> None:
        if size > limit:
            most = format_bytes(limit) if limit >= 1_000_000 else f"{limit:,} bytes"
            raise _too_large(visitor, f"The request is over the limit of {most}.")

    check_size(int(request.headers.get("content-length", 0)))
    chunks = request.stream()
    while True:
        deadline = clock() + patience
        try:
            async with asyncio.timeout_at(deadline):
                chunk = await anext(chunks)
        except TimeoutError:
            admission.count_refusal("stall")
            message = "The request's body stopped arriving."
            raise ApiError(408, message, code="request_timeout", headers={"Connection": "close"}) from None
        if not chunk:  # the last is empty
            return bytes(body)
        patience = min(stall_seconds, deadline - clock() + len(chunk) / _SLOWEST_BYTES_PER_SECOND)
        check_size(len(body) + len(chunk))
        admission.count_call(visitor.address, FULL_BODY_CALLS * len(chunk) / limit)
        if len(body) <= LARGE_BODY_BYTES < len(body) + len(chunk):
            await request.state.cleanup.enter_async_context(admission.large_body(visitor.address))
        body += chunk


def _takes_data(request: Request) -> bool:
    """The other requests may need no login, or never end, and so must not hold the room for a large body."""
    path = request.scope["path"]
    has_handler = root_of(path) in (*ROOTS, "gradio_api", "page") and path not in (
        "/health",
        "/gradio_api/startup-events",
    )
    return request.method == "POST" and has_handler


def refuse_uploads(request: Request, visitor: Visitor) -> None:
    """No tab sends a file as a form. Gradio would store anyone's, and serve it back."""
    path, form = request.scope["path"], "multipart/" in request.headers.get("content-type", "").lower()
    if "/gradio_api/" in path and (form or path.rstrip("/").endswith("/upload")):
        raise _too_large(visitor, "This server stores no uploads.")


async def check_parts(body: bytes, visitor: Visitor) -> None:
    """Parsing holds the GIL, and Gradio walks every part of a call to it on the event loop, several times over."""
    # Not behind other large work: this is quick, and the page would stand still meanwhile.
    if len(body) > MOST_CONTAINERS and await offload(lambda: _has_too_many_parts(body)):
        most = f"{MOST_CONTAINERS:,} objects and lists, or {MOST_ITEMS:,} items"
        raise _too_large(visitor, f"The request is over the limit of {most}.")


def _has_too_many_parts(body: bytes) -> bool:
    marks = outside_strings(body.decode(json.detect_encoding(body), errors="replace"))
    containers = marks.count("{") + marks.count("[")
    return containers > MOST_CONTAINERS or marks.count(",") > MOST_ITEMS


def _too_large(visitor: Visitor, message: str) -> ApiError:
    visitor.admission.count_refusal("size")
    return ApiError(413, message, code="request_too_large")
