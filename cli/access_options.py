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


OPTIONS = (
    Option("--share", None, switch, "open a public link through Gradio's relay"),
    Option("--api-key", "KEY", _api_key, "required by every API route except /health; the page stays open"),
    Option(
        "--allow-origin",
        "ORIGIN",
        _origin,
        "a site whose pages may call the API, or * for any; repeatable (default: this server and localhost)",
        repeatable=True,
    ),
)


def chosen(given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `Settings` that these flags set."""
    return {
        "share": given.get("share", False),
        "api_key": given.get("api_key"),
        "allowed_origins": given.get("allow_origin", ()),
    }
