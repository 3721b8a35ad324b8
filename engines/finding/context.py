"""Finds the context length that a model of the user's own code was trained with."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from engines.errors import CheckpointError
from engines.files.manifest import NAME
from engines.files.model_files import ModelFiles
from engines.finding import names
from engines.finding.fitting import SHAPES, Fit
from engines.finding.records import Records, Value
from engines.finding.tables import Tables
from engines.foreign.keras_model import is_keras
from engines.protocol import Origin

_GUESS = 256


def find_context(files: ModelFiles, built: Any, fit: Fit | None) -> tuple[int, Origin]:
    found = next((each for each in _lengths(files, built, fit) if type(each.value) is int and each.value > 1), None)
    if not found:
        files.notes.append(f"Its context length is a guess of {_GUESS}. Set context_length in {NAME}.")
        found = Value(_GUESS, "", overridable=True)
    inferred = found.overridable or found.source in (SHAPES, fit and fit.default_source)
    return found.value, Origin("Context", f"{found.value:,} tokens", found.source, inferred)


def _lengths(files: ModelFiles, built: Any, fit: Fit | None) -> Iterator[Value]:
    """From the surest place to the least sure."""
    yield Value(files.manifest.context_length, NAME)
    settings = {name.lower(): each for name, each in fit.settings.items()} if fit else {}
    yield from (settings[name] for name in names.CONTEXT if name in settings)
    # An argument that nothing settles was given a mere placeholder, which the model may have kept.
    for source, holder in () if settings.keys() & set(names.CONTEXT) else _holders(files, built):
        for name in names.CONTEXT:
            value = holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
            yield Value(value, f"`{name}` {source}")
    if is_keras(built):
        yield from (Value(each.shape[-1], "the model's input") for each in (getattr(built, "inputs", None) or ())[:1])
        return
    for name, table in built.named_parameters():
        if re.search(r"(^|[._])(wpe|pos|position|positional|positions)([._]|$)", name) and table.dim() > 1:
            yield Value(table.shape[-2], SHAPES)
    if files.loads_checkpoint:
        records = Records(files)
        yield from filter(None, map(records.get, names.CONTEXT))
        tables = Tables(files.scripts, records)
        for name in names.CONTEXT:
            yield from (Value(each.value, f"`{name}` of {each.source}", True) for each in tables.constants(name))


def _holders(files: ModelFiles, built: Any) -> Iterator[tuple[str, Any]]:
    """The places where training code tends to keep its settings."""
    yield "of the model", built
    for name in ("config", "cfg", "args", "params", "hparams"):
        yield f"in the model's {name}", getattr(built, name, None)
    for name in ("config.json", "config.yaml"):
        with suppress(CheckpointError):  # they are the training script's, in whatever form it likes
            yield f"in {name}", files.config(name).values
