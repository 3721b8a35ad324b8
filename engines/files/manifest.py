"""`terrarium.toml`: what a folder says about its model where the files alone do not."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from engines.errors import CheckpointError, RequestError
from engines.files.config import Config
from engines.files.sources import Source
from engines.files.text import read_text
from engines.settings import Sampling

NAME = "terrarium.toml"
FORMAT_VERSION = 1
_KEYS = (
    *("version", "model", "sizes", "checkpoint", "tokenizer", "start_token", "context_length", "template"),
    *("stop_tokens", "compile", "sampling"),
)


@dataclass(frozen=True)
class Manifest:
    checkpoint: str | None = None
    loads_itself: bool = False  # `checkpoint = false`
    tokenizer: str | None = None  # a file in the folder, or a hub repository
    context_length: int | None = None
    template: str | None = None  # Jinja source
    stop_tokens: tuple[str | int, ...] = ()
    sampling: Sampling = field(default_factory=Sampling)
    compile: bool = True
    model: str | None = None  # a class of the folder's code: "GPT" or "gpt.py:GPT"
    sizes: Mapping[str, Any] = field(default_factory=dict)  # its arguments, or its configuration's
    start_token: str | int | bool | None = None  # False: there is none


def manifest_name(source: Source) -> str | None:
    """Windows' editors change the case of a name, and add `.txt` unseen."""
    found = sorted((name for name in source.names if name.lower() in (NAME, f"{NAME}.txt")), key=len)
    if len(found) > 1:
        raise CheckpointError(f"{source.label} has both {found[0]} and {found[1]}. Keep one, as {NAME}.")
    return found[0] if found else None


def read_manifest(source: Source) -> Manifest:
    if not (name := manifest_name(source)) or not source.path(name).stat().st_size:
        return Manifest()
    config = Config(source.describe(name), source.read(name, _parse))
    if config.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise config.invalid("version", f"{FORMAT_VERSION} for this release")
    if unknown := sorted(config.values.keys() - set(_KEYS)):
        raise CheckpointError(f"{config.name} has the unknown key `{unknown[0]}`. The keys are: {', '.join(_KEYS)}.")

    def text(key: str) -> str | None:
        if not isinstance(value := config.get(key), str | None):
            raise config.invalid(key, "a string")
        return value

    def file_name(key: str) -> str | None:
        return (text(key) or "").replace("\\", "/").removeprefix("./") or None

    stops = config.get("stop_tokens", [])
    stops = stops if isinstance(stops, list) else [stops]
    if not all(type(stop) is int or (isinstance(stop, str) and stop) for stop in stops):
        raise config.invalid("stop_tokens", "a list of strings or token ids")
    if (start := config.get("start_token")) is True or start == "" or not isinstance(start, str | int | None):
        raise config.invalid("start_token", "a token, its id, or false")
    template = text("template")
    if template is not None and "{" not in template:
        template = source.read(file_name("template") or "", read_text)
    try:
        sampling = Sampling(**config.section("sampling").values)
    except (TypeError, RequestError) as error:
        raise CheckpointError(f"{config.name} has a bad `sampling` table: {error}") from error
    loads_itself = config.get("checkpoint") is False
    return Manifest(
        checkpoint=None if loads_itself else file_name("checkpoint"),
        loads_itself=loads_itself,
        tokenizer=file_name("tokenizer"),
        context_length=config.integer("context_length") if "context_length" in config.values else None,
        template=template,
        stop_tokens=tuple(stops),
        sampling=sampling,
        compile=config.flag("compile", True),
        model=file_name("model"),
        sizes=config.section("sizes").values,
        start_token=start,
    )


def _parse(path: Path) -> dict[str, Any]:
    return {key.lower(): value for key, value in tomllib.loads(read_text(path)).items()}
