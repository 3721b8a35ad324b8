"""Reads a request's body as JSON, whatever type it claims: `curl -d` calls everything a form."""

import json
import re

import pydantic_core
from starlette.requests import Request

from api.errors import ApiError
from engines import format_bytes

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


async def read_json_body(request: Request, limit: int) -> bytes:
    """The body in UTF-8. It is empty, or JSON with no NaN, lone surrogate or nesting deep enough to overflow."""
    too_large = ApiError(413, f"The request is over the limit of {format_bytes(limit)}.", code="request_too_large")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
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
