"""Where a remote model is, as the host's catalog file says. No message here quotes a value, which could be a key."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit

from engines.errors import SourceError
from engines.remote.dialects import DIALECTS, OFF

ENDPOINT_KEYS = ("url", "model", "key_variable", "server", "kind", "context_length", "timeout", "unsupported")
MAX_REPLY_SECONDS = 1800
# Stricter than a shell, so that a key pasted in its place is not taken for a name and shown.
_VARIABLE = re.compile(r"[A-Z][A-Z0-9]{0,15}(_+[A-Z0-9]{1,16})*")
_KEY_LIKE = re.compile(r"(^|[_-])(api)?(key|token|secret|password|authorization|headers)([_-]|$)", re.IGNORECASE)
_KEY_ADVICE = 'Put the key in an environment variable, and give its name: key_variable = "MY_API_KEY".'


@dataclass(frozen=True)
class Endpoint:
    url: str = field(repr=False)  # up to /chat/completions, without a last slash
    model: str  # the server's name for it
    key_variable: str | None = None
    server: str | None = None  # one of DIALECTS; None: detect it
    kind: Literal["chat", "base"] | None = None  # None: what the server says, else chat
    context_length: int | None = None  # None: what the server says
    timeout: float = 120.0  # seconds without a new piece of the reply
    unsupported: tuple[str, ...] = ()  # settings that this model refuses, though its kind of server takes them

    def key(self) -> str | None:
        """Raises `SourceError` if the variable does not hold one."""
        if self.key_variable is None:
            return None
        key = os.environ.get(self.key_variable, "").strip().removeprefix("Bearer ")
        if not key:
            raise SourceError(f"The variable {self.key_variable} is not set. Set it to the key, and restart Terrarium.")
        if not re.fullmatch(r"[!-~]+", key):
            raise SourceError(f"The variable {self.key_variable} has a space or a character that no key has.")
        return key


def read_endpoint(model_id: str, table: Mapping[str, Any], where: str) -> Endpoint:
    """From an entry that has a `url`. Keys that are not the endpoint's are the caller's to check."""
    if literal := [name for name in table if name not in ENDPOINT_KEYS and _KEY_LIKE.search(name)]:
        raise SourceError(f"{where}: `{literal[0]}` is not read, because a catalog must hold no key. {_KEY_ADVICE}")
    given = {name: table[name] for name in ENDPOINT_KEYS if name in table}
    given = {name: value.strip() if isinstance(value, str) else value for name, value in given.items()}
    given |= {name: str(given[name]).lower() for name in ("server", "kind") if name in given}
    for name, value in given.items():
        if expected := _expected(name, value):
            raise SourceError(f"{where}: `{name}` must be {expected}")
    given |= {"url": _base_url(given["url"], where), "unsupported": tuple(given.get("unsupported", ()))}
    return Endpoint(**{"model": model_id, **given})


def _expected(name: str, value: Any) -> str | None:
    """What a bad value should have been."""
    match name:
        case "url" | "model" if not (isinstance(value, str) and value):
            return "a string that is not empty."
        case "key_variable" if not (isinstance(value, str) and _VARIABLE.fullmatch(value)):
            return f"a variable's name in capitals, never the key itself. {_KEY_ADVICE}"
        case "server" if value not in DIALECTS:
            return f"one of: {', '.join(DIALECTS)}."
        case "kind" if value not in ("chat", "base"):
            return "chat or base."
        case "context_length" if type(value) is not int or value < 16:
            return "a whole number of tokens, 16 or more."
        case "timeout" if type(value) not in (int, float) or not 0 < value <= MAX_REPLY_SECONDS:
            return f"a number of seconds, above 0 and up to {MAX_REPLY_SECONDS}."
        case "unsupported" if not isinstance(value, list) or not all(str(setting) in OFF for setting in value):
            return f"a list of settings from: {', '.join(OFF)}."
    return None


def _base_url(url: str, where: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and (parts.hostname or "").encode("idna") and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or " " in url:
        raise SourceError(f'{where}: `url` must be an http or https address, such as "http://localhost:8000/v1".')
    if "@" in parts.netloc:
        raise SourceError(f"{where}: `url` must not hold a user name or a password. {_KEY_ADVICE}")
    if parts.query or parts.fragment:
        raise SourceError(f"{where}: `url` must end before any ? or #. {_KEY_ADVICE}")
    path = re.sub(r"/(chat/)?completions$", "", parts.path.rstrip("/")) if parts.path.strip("/") else "/v1"
    return f"{parts.scheme}://{parts.netloc}{path}"
