"""The API key in a request's headers."""

import hashlib
import hmac
import unicodedata
from collections.abc import Mapping

from api.errors import ApiError


def offered_keys(headers: Mapping[str, str]) -> list[str]:
    """`X-API-Key` is for a private Space, which needs `Authorization` for itself."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return [key for key in (token.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key")) if key]


def has_key(headers: Mapping[str, str], key: str) -> bool:
    return any(hmac.compare_digest(digest(text), digest(key)) for text in offered_keys(headers))


def check_key(headers: Mapping[str, str], key: str | None) -> None:
    if key is not None and not has_key(headers, key):
        problem = "The API key is wrong." if offered_keys(headers) else "This server needs an API key."
        raise ApiError(
            401,
            f"{problem} Send it in the header `Authorization: Bearer KEY`.",
            code="invalid_api_key",
            headers={"WWW-Authenticate": "Bearer"},
        )


def digest(secret: str) -> bytes:
    """Of one length, so that the time of a comparison does not give the secret's length away either."""
    composed = unicodedata.normalize("NFC", secret)  # keyboards differ in how they write an accented letter
    return hashlib.sha256(composed.encode(errors="backslashreplace")).digest()
