"""Every failure as a status and a message, in the error shape of the route that was asked."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from engines import (
    BusyError,
    ContextLengthError,
    EngineError,
    LoadError,
    NotEnoughMemoryError,
    RemoteError,
    RequestError,
    UnloadedError,
)
from hosting.admission import TooManyRequestsError

log = logging.getLogger(__name__)
OPENAI_ROOTS = ("v1", "models")  # the first part of a path
RETRY_SECONDS = 10


class ApiError(Exception):
    """`status` is the OpenAI routes'. The worker routes say 422 for whatever is wrong inside a request."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        # A message may quote a request, or a file name that is not valid Unicode.
        super().__init__(message.encode(errors="backslashreplace").decode())
        self.status, self.code, self.param, self.headers = status, code, param, headers

    def openai_body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "requests" if self.status == 429 else "invalid_request_error"
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self, path: str) -> JSONResponse:
        if root_of(path) in OPENAI_ROOTS:
            return JSONResponse(self.openai_body(), self.status, self.headers)
        status = 422 if self.status == 400 or self.code == "model_not_found" else self.status
        return JSONResponse({"detail": str(self)}, status, self.headers)


def root_of(path: str) -> str:
    return path.removeprefix("/").partition("/")[0]


def explain(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case RequestValidationError():
            problem = error.errors()[0]
            return _invalid_field({**problem, "loc": problem["loc"][1:]})  # the first step is "body"
        case ValidationError():
            return _invalid_field(error.errors()[0])
        case HTTPException():
            advice = " /openapi.json lists this server's routes." if error.status_code in (404, 405) else ""
            return ApiError(error.status_code, f"{error.detail}.{advice}", headers=error.headers)
        case ContextLengthError():
            return ApiError(400, str(error), code="context_length_exceeded")
        case RequestError():
            return ApiError(400, str(error), code="invalid_value")
        case TooManyRequestsError():
            return ApiError(429, str(error), code="rate_limit_exceeded", headers=_retry_after(error.retry_after))
        case UnloadedError():
            return ApiError(503, str(error), code="server_busy", headers=_retry_after(RETRY_SECONDS))
        case BusyError():
            return ApiError(503, str(error), code="server_busy", headers=_retry_after(error.retry_after))
        case LoadError() | NotEnoughMemoryError():
            return ApiError(503, str(error), code="model_unavailable", headers=_retry_after(RETRY_SECONDS))
        case RemoteError():
            return ApiError(502, str(error), code="remote_failed")
        case EngineError():
            return ApiError(500, str(error), code="generation_failed")
    log.error("A request failed", exc_info=error)
    return ApiError(500, f"The request failed ({type(error).__name__}). The server's log has the details.")


def _retry_after(seconds: float) -> dict[str, str]:
    """A client that kept the connection could reuse it just as the server closes it for being idle."""
    return {"Retry-After": str(max(1, math.ceil(seconds))), "Connection": "close"}


def _invalid_field(problem: Mapping[str, Any]) -> ApiError:
    steps = problem["loc"]
    param = "".join(f"[{step}]" if isinstance(step, int) else f".{step:.40}" for step in steps).removeprefix(".")
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if problem["type"] == "missing":
        return ApiError(400, f"{param or 'A JSON body'} is required.", code="missing_required_parameter", param=param)
    if problem["type"] in ("model_type", "model_attributes_type"):
        message = "Input should be a JSON object"
    return ApiError(400, f"{param or 'The body'}: {message}.", code="invalid_value", param=param or None)
