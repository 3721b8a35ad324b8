"""The flags that say who can reach the server."""

import re
from collections.abc import Mapping
from typing import Any

from cli.options import Option, UsageError, switch


def _origin(text: str) -> str:
    """As browsers send it: in lower case, with no default port and no closing slash."""
    origin = text.lower().removesuffix("/")
    if not re.fullmatch(r"\*|null|[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+", origin):
        raise ValueError("an origin such as https://example.com, with no path, or *")
    return origin.removesuffix({"http": ":80", "https": ":443"}.get(origin.partition(":")[0], ""))


def _api_key(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):  # not a ValueError, whose message would repeat the key
        raise UsageError("The API key must be ASCII letters, digits or punctuation, with no spaces, and not empty.")
    return text


def _credentials(text: str) -> tuple[str, str]:
    user, _, password = text.partition(":")
    if not (user.strip() and password and text.isprintable()):  # as for the key, the message must not repeat them
        raise UsageError("--auth (TERRARIUM_AUTH) must be USER:PASSWORD, in printable characters, with neither empty.")
    return user.strip(), password


def _public_url(text: str) -> str:
    if not (match := re.fullmatch(r"(?i)(https?://[a-z0-9_.:\[\]-]+)((?:/[\w.~@%+-]+)*)/?", text, re.ASCII)):
        raise ValueError("an address such as https://models.example.com or https://example.com/terrarium")
    return _origin(match[1]) + match[2]


OPTIONS = (
    Option("--share", None, switch, "open a public link through Gradio's relay"),
    Option("--public-url", "URL", _public_url, "the address at which your own reverse proxy offers this server"),
    Option("--auth", "USER:PASSWORD", _credentials, "a login for the page, and for the API unless it has a key"),
    Option("--api-key", "KEY", _api_key, "required by every API route except /health; only --auth guards the page"),
    Option(
        "--allow-origin",
        "ORIGIN",
        _origin,
        "a site whose pages may call the API, or * for any; repeatable (default: this server and localhost)",
        repeatable=True,
    ),
    Option("--log-details", None, switch, "log the words of exceptions, which may quote what visitors wrote"),
)


def chosen(given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `Settings` that these flags set."""
    if given.get("share") and given.get("public_url"):
        raise UsageError("--share and --public-url each give the server its public address. Choose one.")
    return {
        "share": given.get("share", False),
        "public_url": given.get("public_url"),
        "auth": given.get("auth"),
        "log_details": given.get("log_details", False),
        "api_key": given.get("api_key"),
        "allowed_origins": given.get("allow_origin", ()),
    }
