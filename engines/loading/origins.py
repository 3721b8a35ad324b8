"""Says what was loaded, and where each part came from."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from engines.blueprint import Blueprint
from engines.errors import CheckpointError
from engines.files import manifest
from engines.files.model_files import ModelFiles
from engines.finding.names import CONTEXT
from engines.foreign.model import ForeignModel
from engines.protocol import Origin


def describe(files: ModelFiles, family: str, blueprint: Blueprint) -> dict[str, Any]:
    """The fields of `ModelInfo` that say so. `blueprint` has been completed."""
    doubts = (*files.doubts, *filter(None, [blueprint.tokenizer.doubt]))
    if (files.manifest.sizes or files.manifest.model) and not getattr(blueprint.network, "fit", None):
        doubts += (
            f"`model` and `sizes` in {manifest.NAME} were not used: they are for a class found without build().",
        )
    return {"origins": tuple(_origins(files, family, blueprint)), "doubts": doubts, "stamps": tuple(files.stamps)}


def _origins(files: ModelFiles, family: str, blueprint: Blueprint) -> Iterator[Origin]:
    tokenizer, template = blueprint.tokenizer, blueprint.template
    code = "transformers" if isinstance(blueprint.network, ForeignModel) else f"Terrarium's {family} family"
    code = f"family() of {files.source.describe('model.py')}" if family == "own" else code
    given = [origin for origin in blueprint.origins if origin.part != "Context"]
    yield from given or [Origin("Code", blueprint.architecture, code)]

    if files.loads_checkpoint:
        chosen_here = bool(files.entry.run and files.entry.run in files.entry.aliases)
        remarks = [files.weights.name, files.weights.choice, "the default among several" * chosen_here]
        yield Origin("Checkpoint", "; ".join(filter(None, remarks)), inferred=chosen_here and not files.entry.step)
    else:
        yield Origin("Checkpoint", "whatever build() loads")
    yield Origin("Tokenizer", f"{tokenizer.size:,} tokens", tokenizer.name, tokenizer.inferred)
    if start := tokenizer.start:
        spelled = (
            f"{tokenizer.decode(start, keep_special=True).strip() or 'unprintable'} (id {', '.join(map(str, start))})"
        )
        yield Origin("Start token", spelled, tokenizer.start_source, tokenizer.start_inferred)
    else:
        yield Origin("Start token", "none", manifest.NAME * (files.manifest.start_token is False))
    yield _context(files, blueprint)
    yield Origin("Template", "a chat template", template.name) if template else Origin("Template", "none; a base model")


def _context(files: ModelFiles, blueprint: Blueprint) -> Origin:
    length = f"{blueprint.context_length:,} tokens"
    if files.manifest.context_length:
        return Origin("Context", length, manifest.NAME)
    if given := next((origin for origin in blueprint.origins if origin.part == "Context"), None):
        return given
    for name in ("config.json", "config.yaml"):
        with suppress(CheckpointError):
            config = files.config(name)
            if key := next((key for key in CONTEXT if config.get(key) == blueprint.context_length), None):
                return Origin("Context", length, f"`{key}` in {config.name}")
    return Origin("Context", length, "the checkpoint or the architecture's default", inferred=True)
