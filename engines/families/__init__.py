"""Finds a model's family. A family is a module here with `build(files) -> Blueprint`, imported on first use.

A `config.json` whose `model_type` is a module's name needs no entry below. The tables are for formats that do not
name themselves.
"""

import importlib
import pkgutil
import re
from collections.abc import Callable
from pathlib import PurePosixPath

from engines.blueprint import Blueprint
from engines.errors import CheckpointError, UnsupportedError
from engines.files.checkpoint_names import FAMILY_OF_NAME
from engines.files.model_files import ModelFiles
from engines.files.weights import listed

THROUGH_TRANSFORMERS = "transformers"
_MODEL_TYPES = {"mistral": "llama", "qwen2": "llama", "qwen3": "llama"}

USUAL_NAMES = tuple(FAMILY_OF_NAME)

#: A key that only this family's checkpoints have.
_MARKS = {
    "sam": r"blocks/transformer_block\w*/pre_attn_norm/.+",
    "qed": r"layers\.\d+\.attention\.q_proj\.weight",
    "aetheris": r"layers\.\d+\.(conv_d|delta_proj)\.weight",
    "symbio": r".*blocks\.\d+\.seq_mixer\..+",
    "juliaslm": r"blocks\.\d+\.attn\.wq(\.\w+)?",
    "gpt2": r"(transformer\.)?h\.\d+\.attn\.c_attn\.weight",
    "llama": r"(model\.)?layers\.\d+\.self_attn\.q_proj\.weight",
}


def families() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def builder(family: str) -> Callable[[ModelFiles], Blueprint]:
    if family not in families():
        raise UnsupportedError(f"There is no family {family!r}. The families are: {', '.join(families())}.")
    return importlib.import_module(f"{__name__}.{family}").build


def detect(files: ModelFiles, stated: str | None = None) -> str:
    """The family that the catalog states, that `config.json` names, or whose keys the checkpoint has."""
    config = files.config("config.json")
    model_type = str(config.get("model_type", ""))
    named = stated or _MODEL_TYPES.get(model_type, model_type)
    if not stated and files.entry.trusted and config.get("auto_map"):
        return THROUGH_TRANSFORMERS
    if (stated and stated not in _MARKS) or (not stated and named in families()):
        return named
    supported = ", ".join(sorted([*families(), *_MODEL_TYPES]))
    implied = stated or FAMILY_OF_NAME.get(PurePosixPath(files.checkpoint).name)
    if model_type and not implied and files.checkpoint.startswith(("model.safetensors", "pytorch_model")):
        return THROUGH_TRANSFORMERS  # decided before the keys, as many architectures share Llama's
    weights = files.weights
    found = next((name for name, mark in _MARKS.items() if any(re.fullmatch(mark, k) for k in weights.tensors)), None)
    if found and implied in (None, found):
        return found
    keys = listed([weights.describe(key) for key in weights.tensors]) or "no tensors"
    if found:
        raise CheckpointError(
            f"{weights.name} should be a checkpoint of the {implied} family, but its tensors are of the "
            f"{found} family: {keys}. Replace the file, or give it another name."
        )
    raise CheckpointError(
        f"{weights.name} is of no known family ({supported}). It holds {keys}. "
        "For an architecture of your own, `python app.py init` on its folder shows the way."
    )
