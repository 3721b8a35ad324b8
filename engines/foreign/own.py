"""Makes a blueprint from a folder's `build(folder)`, inferring what `terrarium.toml` leaves out."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from engines.blueprint import Blueprint
from engines.errors import CheckpointError, UnsupportedError
from engines.files.model_files import ModelFiles
from engines.files.transformers_layout import end_token, read_template
from engines.foreign import keras_model, torch_module, user_code
from engines.foreign.model import ForeignModel
from engines.foreign.undrawn import build_undrawn

_WINDOW_NAMES = (
    *("context_length", "block_size", "max_seq_len", "max_position_embeddings", "n_positions", "n_ctx", "seq_len"),
    *("max_len", "maxlen", "max_seq_length", "sequence_length"),
)
_DEFAULT_WINDOW = 256
_END_TOKENS = ("<|endoftext|>", "<|im_end|>", "<|eos|>", "<eos>", "</s>", "[EOS]")
_PREFETCHED = re.compile(r"[^/]+\.(json|ya?ml|toml|txt|model)")  # what `build` may open, if the folder is on the hub


def own_blueprint(files: ModelFiles, code: ModuleType, device: torch.device, precision: str) -> Blueprint:
    for name in filter(_PREFETCHED.fullmatch, files.source.names):
        files.source.path(name)
    folder = files.source.path(user_code.NAME).parent
    loads_itself = files.manifest.loads_itself or not files.has_checkpoint
    if not loads_itself:
        files.fetch_checkpoint()
    built = code.build(folder) if loads_itself else build_undrawn(partial(code.build, folder))
    if not isinstance(built, torch.nn.Module) and not keras_model.is_keras(built):
        raise UnsupportedError(f"build() returned {type(built).__name__}. Return a torch module or a Keras model.")
    step = getattr(built, "step", None) or getattr(code, "step", None)
    step, window = step if callable(step) else None, _window(files, built)

    if keras_model.is_keras(built):
        model = keras_model.adapt(built, step, folder, window)
        if not loads_itself:
            keras_model.load_weights(built, files)
    else:
        if not loads_itself:
            torch_module.load_weights(built, files.weights)
        precision = "bfloat16" if precision == "bfloat16" else "float32"
        # Not `to(dtype)`, which would drop the imaginary part of a complex rotary table.
        built = built.bfloat16() if precision == "bfloat16" else built.float()
        model = torch_module.adapt(built, built, step, folder, window, device, precision)
    if loads_itself and not files.manifest.loads_itself:
        _refuse_random_weights(files, built, code, folder, model)
        files.notes.append("No checkpoint was found, so it has whatever weights build() gave it.")

    tokenizer = files.tokenizer()
    return Blueprint(
        architecture=f"{type(built).__name__} (own {'Keras' if model.framework == 'keras' else 'torch'} code)",
        network=model,
        context_length=window,
        tokenizer=tokenizer,
        stop_ids=[tokenizer.end_id, *map(tokenizer.token_id, (end_token(files), *_END_TOKENS))],
        template=read_template(files),
    )


def _window(files: ModelFiles, built: Any) -> int:
    if files.manifest.context_length:
        return files.manifest.context_length
    for holder in _holders(files, built):
        for name in _WINDOW_NAMES:
            value = holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
            if type(value) is int and value > 1:
                return value
    if keras_model.is_keras(built):
        if (inputs := getattr(built, "inputs", None)) and inputs[0].shape[-1]:
            return inputs[0].shape[-1]
    else:
        for name, table in built.named_parameters():
            if re.search(r"(^|[._])(wpe|pos|position|positional|positions)([._]|$)", name) and table.dim() > 1:
                return table.shape[-2]
    files.notes.append(f"Its context length is a guess of {_DEFAULT_WINDOW}. Set context_length in terrarium.toml.")
    return _DEFAULT_WINDOW


def _holders(files: ModelFiles, built: Any) -> Iterator[Any]:
    """The places where training code tends to keep its settings."""
    yield from (built, *(getattr(built, name, None) for name in ("config", "cfg", "args", "params", "hparams")))
    for name in ("config.json", "config.yaml"):
        with suppress(CheckpointError):  # they are the training script's, in whatever form it likes
            yield files.config(name).values


def _refuse_random_weights(files: ModelFiles, built: Any, code: ModuleType, folder: Path, model: ForeignModel) -> None:
    """With no checkpoint in sight, `build` may have loaded weights itself. If so, a second call gives the same ones."""
    again = code.build(folder)
    if model.framework == "keras":
        keras_model.adapt(again, None, folder, model.window)
        same = all(map(np.array_equal, built.get_weights(), again.get_weights()))
    else:
        pairs = zip(built.parameters(), again.parameters(), strict=True)
        same = all(torch.equal(first, second.to(first)) for first, second in pairs)
    if not same:
        raise CheckpointError(
            f"{files.source.label} has no checkpoint, and build() returns untrained, random weights. "
            "Put the checkpoint in the folder, or load it in build()."
        )
