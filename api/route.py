"""What every route does around its handler: parse the body off the event loop, and answer any failure in its shape."""

import json
import re
from collections.abc import Callable, Coroutine
from typing import Any

import pydantic_core
from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.datastructures import MutableHeaders

from api.errors import ApiError, explain
from hosting.offload import offload

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handler(plain: Request) -> Response:
            try:
                MutableHeaders(scope=plain.scope)["content-type"] = "application/json"  # `curl -d` says it is a form
                request = _ParsedRequest(plain.scope, plain.receive)
                if (body := await request.body()) and (field := self.body_field):
                    request.parsed = await offload(lambda: _parse(body, field.field_info.annotation), len(body))
                return await handle(request)
            except Exception as error:
                return explain(error).response(plain.scope["path"])

        return handler


class _ParsedRequest(Request):
    parsed: BaseModel

    async def json(self) -> BaseModel:
        """FastAPI takes an instance of the handler's model as it is."""
        return self.parsed


def _parse(body: bytes, shape: Any) -> BaseModel:
    """Refuses NaN, lone surrogates, and nesting deep enough to overflow."""
    try:
        text = body.decode(json.detect_encoding(body))  # a file saved on Windows has a BOM, or is UTF-16
        sent = pydantic_core.from_json(text, allow_inf_nan=False)
    except UnicodeDecodeError as error:
        raise ApiError(400, f"The body is not valid UTF-8, at byte {error.start}.", code="invalid_json") from None
    except ValueError as error:
        surrogate = ("escape" in str(error) or "surrogate" in str(error)) and _SURROGATE_ESCAPE.search(text)
        hint = " Look for half of a surrogate pair." if surrogate else ""
        raise ApiError(400, f"The body is not valid JSON: {error}.{hint}", code="invalid_json") from None
    return shape.model_validate(sent)
