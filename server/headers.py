"""What a request's headers must show: an allowed origin, and a name that the server answers to."""

import re
from collections.abc import Collection, Mapping

from api.errors import ApiError
from hosting.privacy import is_local_name

_LOOPBACK_ORIGIN = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?")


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
