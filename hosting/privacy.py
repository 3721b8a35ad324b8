"""Tells the host's own browser from everyone else's."""

from collections.abc import Mapping
from ipaddress import ip_address
from urllib.parse import urlsplit

_PROXY_HEADERS = ("forwarded", "x-forwarded-", "x-original-", "x-real-ip", "via", "cf-connecting-ip", "true-client-ip")


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def comes_from_host(headers: Mapping[str, str]) -> bool:
    """For a server that listens on loopback, where a proxy's or a tunnel's connections look like the host's own.

    Another site's page in the host's browser gives itself away by its origin.
    """
    address, origin = headers.get("host", ""), headers.get("origin")
    if any(name.lower().startswith(_PROXY_HEADERS) for name in headers) or origin not in (None, f"http://{address}"):
        return False
    try:
        return is_loopback(urlsplit(f"//{address}").hostname or "")
    except ValueError:
        return False
