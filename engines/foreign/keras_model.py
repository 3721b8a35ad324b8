"""A Keras model as a foreign model. Only the user's own code imports Keras."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from engines.errors import CheckpointError
from engines.files.model_files import ModelFiles
from engines.foreign.model import ForeignModel


def is_keras(model: object) -> bool:
    return "keras" in sys.modules and isinstance(model, sys.modules["keras"].Model)


def adapt(model: Any, step: Callable[..., Any] | None, folder: Path, window: int) -> ForeignModel:
    keras = sys.modules["keras"]

    def tensor(ids: np.ndarray) -> Any:
        return keras.ops.convert_to_tensor(ids, "int32")

    # A subclassed model has no variables until it has run, and loading into it before then restores nothing.
    model(tensor(np.zeros((1, window))), training=False)
    on_gpu = any("gpu" in str(getattr(weight.value, "device", "")).lower() for weight in model.weights)
    return ForeignModel(
        call=lambda ids: model(tensor(ids), training=False),
        step=step and (lambda ids, state: step(tensor(ids), state)),
        folder=folder,
        window=window,
        framework="keras",
        device="cuda" if on_gpu else "cpu",
        precision="bfloat16" if model.compute_dtype in ("float16", "bfloat16") else "float32",
        parameters=model.count_params(),
        memory_bytes=4 * model.count_params(),
    )


def load_weights(model: Any, files: ModelFiles) -> None:
    files.weights  # noqa: B018  (a damaged file is named as such)
    try:
        model.load_weights(files.source.path(files.checkpoint))
    except (ValueError, OSError, KeyError) as error:
        cause = " ".join(str(error).replace(str(files.source.path(files.checkpoint)), files.checkpoint).split())[:400]
        raise CheckpointError(f"{files.weights.name} does not fit the model that build() returns: {cause}") from error
