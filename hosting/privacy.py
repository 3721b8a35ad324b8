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


def is_local_name(host_header: str) -> bool:
    """Whether it is a name that no outsider's DNS can answer for, such as a container's host.docker.internal."""
    name = _name_in(host_header)
    try:
        ip_address(name)
    except ValueError:
        return f".{name}".endswith((".localhost", ".internal"))
    return True


def _name_in(host_header: str) -> str:
    try:
        return urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return ""


def is_forwarded(headers: Mapping[str, str]) -> bool:
    return any(name.lower().startswith(_PROXY_HEADERS) for name in headers)


def comes_from_host(headers: Mapping[str, str]) -> bool:
    """For a server that listens on loopback, where a proxy's or a tunnel's connections look like the host's own.

    Another site's page in the host's browser gives itself away by its origin.
    """
    address, origin = headers.get("host", ""), headers.get("origin")
    return not is_forwarded(headers) and origin in (None, f"http://{address}") and is_loopback(_name_in(address))
