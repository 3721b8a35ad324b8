"""Tells visitors apart by address, and says whose word to take for that address."""

from ipaddress import IPv6Address, IPv6Network, ip_address

from hosting.settings import Settings

_LOOPBACK = ("127.0.0.0/8", "::1")
_INTERNAL = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")


def known_proxies(settings: Settings) -> list[str]:
    """For uvicorn's FORWARDED_ALLOW_IPS, which otherwise trusts every loopback peer.

    If the peer is one of these, uvicorn reads X-Forwarded-For from the right, and takes the first address that is not.
    """
    proxies = list(settings.trusted_proxies)
    if settings.share:  # the tunnel runs here, and connects to where we listen
        proxies += [*_LOOPBACK, settings.host]
    if settings.on_space:  # only the platform's proxies can reach the container
        proxies += [*_LOOPBACK, *_INTERNAL]
    return proxies


def visitor_at(host: str) -> str:
    """An IPv6 subscriber is given a whole /64, and may use any address in it."""
    try:
        address = ip_address(host)
    except ValueError:
        return "unknown"
    if isinstance(address, IPv6Address):
        return str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False))
    return str(address)
