"""What a request's headers must show: the key, an allowed origin, and a name that the server answers to."""

import hashlib
import hmac
import re
import unicodedata
from collections.abc import Collection, Mapping

from api.errors import ApiError
from hosting.privacy import is_local_name

_LOOPBACK_ORIGIN = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?")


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


def check_host(headers: Mapping[str, str]) -> None:
    """For a private server. A site that points its own name at 127.0.0.1 passes every check of origins."""
    if not is_local_name(host := headers.get("host", "localhost")):
        raise ApiError(
            403,
            f"This server is private, and does not answer to the name {host:.100}. "
            "To serve it behind a proxy, start it with --public-url.",
            code="host_not_allowed",
        )


def is_own_page(headers: Mapping[str, str]) -> bool:
    """Also true of programs, and of following a link. No page can set Sec-Fetch-Site, but plain HTTP lacks it."""
    if (origin := headers.get("origin")) is None:
        return True
    if (site := headers.get("sec-fetch-site")) is not None:
        return site == "same-origin"
    return origin.partition("://")[2] in (headers.get("host"), headers.get("x-forwarded-host"))


def check_origin(headers: Mapping[str, str], allowed: Collection[str]) -> None:
    """Refuses other pages outright, so that they start no work."""
    origin = headers.get("origin", "")
    if not (is_own_page(headers) or "*" in allowed or origin in allowed or _LOOPBACK_ORIGIN.fullmatch(origin)):
        message = f"Pages from {origin:.100} may not call this server. Its host can allow them with --allow-origin."
        raise ApiError(403, message, code="origin_not_allowed")


def cross_origin_headers(headers: Mapping[str, str], allowed: Collection[str]) -> dict[str, str]:
    """What a browser needs to hand a reply to a page, if that page may call at all."""
    if (origin := headers.get("origin")) is None:
        return {}
    check_origin(headers, allowed)
    return {"Access-Control-Allow-Origin": origin, "Access-Control-Expose-Headers": "Retry-After", "Vary": "Origin"}


def preflight_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {
        "Access-Control-Allow-Methods": "GET, POST",
        "Access-Control-Allow-Headers": headers.get("access-control-request-headers", ""),
        "Access-Control-Max-Age": "600",
    }
