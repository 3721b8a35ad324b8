"""Reads a request's body within the limits, and as JSON whatever type it claims: `curl -d` calls everything a form."""

import asyncio
import json
import re

import pydantic_core
from starlette.requests import Request

from api.errors import ApiError, explain
from engines import format_bytes
from hosting.admission import TooManyRequestsError, Visitor

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
FULL_BODY_CALLS = 30  # what a body at the limit adds to a request's cost, since it takes memory and time to parse
MOST_CONTAINERS, MOST_ITEMS = 20_000, 200_000  # in a call to Gradio: room for a few thousand turns


async def read_body(request: Request, limit: int) -> bytes:
    """Charges the request to its visitor's rate, and stops reading at the limit, whatever length was declared."""
    visitor: Visitor = request.scope[Visitor.SCOPE_KEY]
    admission, body = visitor.admission, bytearray()

    def charge(cost: float) -> None:
        try:
            admission.count_call(visitor.address, cost)
        except TooManyRequestsError as error:
            refusal = explain(error)
            # Closing on a client that is still sending resets the connection, and the answer is lost.
            refusal.headers = {**(refusal.headers or {}), "Connection": "keep-alive"}
            raise refusal from None

    def check_size(size: int) -> None:
        if size > limit:
            admission.count_refusal("size")
            most = format_bytes(limit) if limit >= 1_000_000 else f"{limit:,} bytes"
            raise ApiError(413, f"The request is over the limit of {most}.", code="request_too_large")

    charge(1)
    check_size(int(request.headers.get("content-length", 0)))
    chunks = request.stream()
    try:
        while chunk := await asyncio.wait_for(anext(chunks), admission.limits.stall_seconds):  # the last is empty
            body += chunk
            check_size(len(body))
            charge(FULL_BODY_CALLS * len(chunk) / limit)
    except TimeoutError:
        admission.count_refusal("stall")
        message = "The request's body stopped arriving."
        raise ApiError(408, message, code="request_timeout", headers={"Connection": "close"}) from None
    return bytes(body)


async def read_json_body(request: Request, limit: int) -> bytes:
    """The body in UTF-8. It is empty, or JSON with no NaN, lone surrogate or nesting deep enough to overflow."""
    body = await read_body(request, limit)
    if not body:
        return b""
    try:
        text = body.decode(json.detect_encoding(body))  # a file saved on Windows has a BOM, or is UTF-16
    except UnicodeDecodeError as error:
        raise ApiError(400, f"The body is not valid UTF-8, at byte {error.start}.", code="invalid_json") from None
    try:
        pydantic_core.from_json(text, allow_inf_nan=False)
    except ValueError as error:
        surrogate = ("escape" in str(error) or "surrogate" in str(error)) and _SURROGATE_ESCAPE.search(text)
        hint = " Look for half of a surrogate pair." if surrogate else ""
        raise ApiError(400, f"The body is not valid JSON: {error}.{hint}", code="invalid_json") from None
    return text.encode()


def has_too_many_parts(body: bytes) -> bool:
    """Judged without parsing. Gradio walks every part of a call on the event loop, several times over."""
    text = body.decode(json.detect_encoding(body), errors="replace")
    outside_strings = "".join(text.replace("\\\\", "").replace('\\"', "").split('"')[::2])
    containers = outside_strings.count("{") + outside_strings.count("[")
    return containers > MOST_CONTAINERS or outside_strings.count(",") > MOST_ITEMS
