"""Who may call the API: holders of the key, from the allowed browser origins."""

import hashlib
import hmac
import re
from collections.abc import Collection, Mapping

from api.errors import ApiError

_LOOPBACK_ORIGIN = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?")


def check_key(headers: Mapping[str, str], key: str | None) -> None:
    """`X-API-Key` is for a private Space, which needs `Authorization` for itself."""
    if key is None:
        return
    scheme, _, token = headers.get("authorization", "").partition(" ")
    offered = [token.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]
    if not any(hmac.compare_digest(_digest(text), _digest(key)) for text in offered):
        problem = "The API key is wrong." if any(offered) else "This server needs an API key."
        raise ApiError(
            401,
            f"{problem} Send it in the header `Authorization: Bearer KEY`.",
            code="invalid_api_key",
            headers={"WWW-Authenticate": "Bearer"},
        )


def _digest(text: str) -> bytes:
    """Of one length, so that the time of a comparison does not give the key's length away either."""
    return hashlib.sha256(text.encode(errors="replace")).digest()


def cross_origin_headers(headers: Mapping[str, str], allowed: Collection[str]) -> dict[str, str]:
    """What a browser needs to hand a reply to a page. Refuses other pages outright, so that they start no work."""
    if (origin := headers.get("origin")) is None:
        return {}
    own = origin.partition("://")[2] in (headers.get("host"), headers.get("x-forwarded-host"))
    if not (own or "*" in allowed or origin in allowed or _LOOPBACK_ORIGIN.fullmatch(origin)):
        message = f"Pages from {origin:.100} may not call this server. Its host can allow them with --allow-origin."
        raise ApiError(403, message, code="origin_not_allowed")
    return {"Access-Control-Allow-Origin": origin, "Access-Control-Expose-Headers": "Retry-After", "Vary": "Origin"}


def preflight_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {
        "Access-Control-Allow-Methods": "GET, POST",
        "Access-Control-Allow-Headers": headers.get("access-control-request-headers", ""),
        "Access-Control-Max-Age": "600",
    }
