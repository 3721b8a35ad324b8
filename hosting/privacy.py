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


def names_this_machine(host_header: str) -> bool:
    """Whether it is a name that no outsider's DNS can answer for. Browsers resolve `*.localhost` themselves."""
    try:
        name = urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return False
    return is_loopback(name) or name.endswith(".localhost")


def is_forwarded(headers: Mapping[str, str]) -> bool:
    return any(name.lower().startswith(_PROXY_HEADERS) for name in headers)


def comes_from_host(headers: Mapping[str, str]) -> bool:
    """For a server that listens on loopback, where a proxy's or a tunnel's connections look like the host's own.

    Another site's page in the host's browser gives itself away by its origin.
    """
    address, origin = headers.get("host", ""), headers.get("origin")
    return not is_forwarded(headers) and origin in (None, f"http://{address}") and names_this_machine(address)
