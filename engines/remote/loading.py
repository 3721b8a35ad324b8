"""To load a remote model is to ask its server what it is. That takes no memory and no torch."""

import logging
from dataclasses import replace
from typing import Any, Literal
from urllib.parse import urlsplit

from engines.bridge import submit
from engines.entry import CatalogEntry
from engines.errors import BusyError, EngineError, SourceError, UnsupportedError
from engines.protocol import ModelInfo
from engines.remote.connection import Connection
from engines.remote.dialects import DIALECTS, OFF, Dialect
from engines.remote.endpoint import Endpoint
from engines.remote.engine import RemoteEngine, refused_settings
from engines.settings import BASE_DEFAULTS

log = logging.getLogger(__name__)
_REASONING_MARKERS = ("<think>", "</think>")
_LOGGED_NAMES = 20


def load_remote(entry: CatalogEntry, endpoint: Endpoint) -> RemoteEngine:
    connection = Connection(endpoint, entry.name)
    try:
        models = submit(connection.models()).result()
    except BusyError:
        raise
    except EngineError as error:
        raise SourceError(str(error)) from None
    dialect = _dialect(endpoint, models)
    listed = next((model for model in models if endpoint.model in _names(model)), {})
    if models and not listed and dialect.lists_every_name:
        names = ", ".join(connection.secrets.quotable(str(model.get("id"))) for model in models[:_LOGGED_NAMES])
        log.warning("%s: its server has no model %r, but has: %s", entry.id, endpoint.model, names)
        raise SourceError(str(connection.failures.unknown_model()))
    if listed.get("remote") is True:  # two servers that named each other would pass a request round for ever
        raise UnsupportedError(f"{entry.name} is remote on its server too. The host should name the one that runs it.")
    only = models[0] if len(models) == 1 and dialect is DIALECTS["llama.cpp"] else {}  # it answers to any name
    info = _describe(entry, endpoint, dialect, listed or only)
    return RemoteEngine(info, entry.name, endpoint.model, dialect, connection)


def _names(model: dict[str, Any]) -> list[Any]:
    aliases = model.get("aliases")
    return [model.get("id"), *(aliases if isinstance(aliases, list) else ())]


def _dialect(endpoint: Endpoint, models: list[dict[str, Any]]) -> Dialect:
    if endpoint.server:
        return DIALECTS[endpoint.server]
    if urlsplit(endpoint.url).hostname == "api.openai.com":
        return DIALECTS["openai"]
    owners = {str(model.get("owned_by")) for model in models}
    return next((dialect for dialect in DIALECTS.values() if dialect.owner in owners), DIALECTS["other"])


def _describe(entry: CatalogEntry, endpoint: Endpoint, dialect: Dialect, listed: dict[str, Any]) -> ModelInfo:
    kind: Literal["chat", "base"] = endpoint.kind or ("base" if listed.get("kind") == "base" else "chat")
    lacking = {*endpoint.unsupported, *(["json_schema"] if kind == "base" else [])}
    unsupported = tuple(name for name in OFF if name in lacking or name not in dialect.fields)
    if refused := refused_settings(entry.sampling, unsupported):
        raise UnsupportedError(
            f"The catalog gives {entry.name} a `{refused[0]}`, which its server ({dialect.label}) does not take. "
            "The host should leave it out, or set `server`."
        )
    left_out: dict[str, Any] = dict.fromkeys(unsupported)
    meta = listed.get("meta")  # llama.cpp's
    facts = listed | meta if isinstance(meta, dict) else listed
    return ModelInfo(
        id=entry.id,
        family="remote",
        architecture="",
        parameters=_size(facts, "parameters", "n_params"),
        context_length=endpoint.context_length or _size(facts, "context_length", "max_model_len", "n_ctx"),
        vocab_size=0,
        kind=kind,
        chat_formats=("continue",) if kind == "base" else ("template",),
        reasoning_markers=entry.reasoning_markers or _REASONING_MARKERS,
        defaults=replace(entry.sampling.over(BASE_DEFAULTS), **left_out),
        device="remote",
        precision="",
        backend=dialect.label,
        memory_bytes=0,
        capabilities=() if "json_schema" in unsupported else ("json_schema",),
        remote=True,
        unsupported_settings=unsupported,
    )


def _size(facts: dict[str, Any], *names: str) -> int:
    return next((size for name in names if type(size := facts.get(name)) is int and 0 < size < 10**15), 0)
