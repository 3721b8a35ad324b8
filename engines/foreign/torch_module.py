"""A torch module as a foreign model, with a checkpoint's weights put into it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from engines.files.checkpoints import plain_key
from engines.files.shapes import misfits, outline_of, prefixes
from engines.files.weights import Weights
from engines.foreign.model import ForeignModel


def load_weights(module: torch.nn.Module, weights: Weights) -> None:
    """Every tensor must fit. A tied one may be stored under just one of its names, and all under a prefix."""
    own = outline_of(module)
    prefix = next(
        (each for each in prefixes(weights.tensors) if {each + key for key in own.shapes} & weights.tensors.keys()), ""
    )
    tensors = {key.removeprefix(prefix): tensor for key, tensor in weights.tensors.items()}
    if problems := misfits(own, tensors):
        raise weights.refusal([text for _, text in problems])
    keys = {plain_key(key): key for key in module.state_dict()}
    module.load_state_dict({keys[key]: tensor for key, tensor in tensors.items() if key in keys}, strict=False)


def adapt(
    module: torch.nn.Module,
    call: Callable[..., Any],
    step: Callable[..., Any] | None,
    folder: Path,
    window: int,
    device: torch.device,
    precision: str,
) -> ForeignModel:
    module.to(device).eval()

    def on_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
        def run(ids: np.ndarray, *state: Any) -> Any:
            with torch.no_grad():
                return function(torch.from_numpy(ids.copy()).to(device), *state)

        return run

    return ForeignModel(
        call=on_tensors(call),
        step=step and on_tensors(step),
        module=module,
        on_tensors=call,
        folder=folder,
        window=window,
        framework="torch",
        device=str(device),
        precision=precision,
        parameters=sum(parameter.numel() for parameter in module.parameters()),
        memory_bytes=sum(tensor.nbytes for tensor in (*module.parameters(), *module.buffers())),
    )
