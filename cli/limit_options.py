"""The flags that say how much visitors may ask of the server, and how it tells them apart."""

import re
from collections.abc import Callable, Mapping
from ipaddress import ip_network
from typing import Any

from cli.options import Option, size, whole_number
from engines import format_bytes
from hosting.limits import OFF, PRIVATE, PUBLIC, Limits

_HIGHEST = 1_000_000


def _count(*, zero: str) -> Callable[[str], int]:
    """`zero` is the word that the flag takes for 0."""

    def parse(text: str) -> int:
        if text.lower() == zero:
            return OFF
        if not re.fullmatch(r"[0-9]{1,7}", text) or int(text) > _HIGHEST:
            raise ValueError(f"a whole number up to {_HIGHEST}, or {zero}")
        return int(text)

    return parse


def _network(text: str) -> str:
    try:
        if (
            network := ip_network(text, strict=False)
        ).prefixlen:  # trusting everyone lets visitors choose their address
            return str(network)
    except ValueError:
        pass
    raise ValueError("a proxy's address or network, such as 127.0.0.1 or 10.0.0.0/8")


def _defaults(name: str) -> str:
    return f"(default: {getattr(PUBLIC, name)} if public, else {getattr(PRIVATE, name) or 'off'})"


# By field of `Limits`.
_LIMITS = {
    "message_characters": Option(
        "--message-limit",
        "N",
        whole_number(Limits.history_characters),
        f"most characters in a message or a system prompt (default: {Limits.message_characters})",
    ),
    "upload_bytes": Option(
        "--upload-limit",
        "SIZE",
        size,
        f"largest file that the page opens (default: {format_bytes(Limits.upload_bytes)})",
    ),
    "body_bytes": Option(
        "--body-limit", "SIZE", size, f"largest API request (default: {format_bytes(Limits.body_bytes)})"
    ),
    "reply_tokens": Option(
        "--token-limit", "N", _count(zero="off"), f"most new tokens in a reply {_defaults('reply_tokens')}"
    ),
    "running_requests": Option(
        "--running-limit",
        "N",
        whole_number(_HIGHEST),
        f"slots: replies and scorings that run at once, over all models (default: {Limits.running_requests})",
    ),
    "waiting_requests": Option(
        "--waiting-limit",
        "N",
        _count(zero="none"),
        f"requests that may wait for a slot {_defaults('waiting_requests')}",
    ),
    "wait_seconds": Option(
        "--wait-seconds",
        "N",
        _count(zero="off"),
        f"longest wait in the queue of an API request {_defaults('wait_seconds')}",
    ),
    "visitor_places": Option(
        "--visitor-limit", "N", _count(zero="off"), f"slots that one visitor may hold {_defaults('visitor_places')}"
    ),
    "requests_per_minute": Option(
        "--rate-limit",
        "N",
        _count(zero="off"),
        f"requests a minute from one visitor {_defaults('requests_per_minute')}",
    ),
}

OPTIONS = (
    *_LIMITS.values(),
    Option(
        "--trusted-proxy",
        "ADDRESS",
        _network,
        "a proxy's address or network, whose X-Forwarded-For is believed; repeatable",
        repeatable=True,
    ),
)


def chosen(given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `Settings` that these flags set."""
    limits = {field: given[option.name] for field, option in _LIMITS.items() if option.name in given}
    return {"limits": Limits(**limits), "trusted_proxies": given.get("trusted_proxy", ())}
