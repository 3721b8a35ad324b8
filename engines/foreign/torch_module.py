"""A torch module as a foreign model, with a checkpoint's weights put into it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from engines.files.checkpoints import plain_key
from engines.files.weights import Weights
from engines.foreign.model import ForeignModel


def load_weights(module: torch.nn.Module, weights: Weights) -> None:
    """Every tensor must fit. A tied one may be stored under just one of its names."""
    own, tensors = module.state_dict(), weights.tensors
    wanted = {plain_key(key): key for key in own}
    if not wanted.keys() & tensors.keys():  # a wrapper, such as a Lightning module, held it as an attribute
        tensors = {key.partition(".")[2]: tensor for key, tensor in tensors.items()}
        tensors = tensors if wanted.keys() & tensors.keys() else weights.tensors
    found = {wanted[key]: tensor for key, tensor in tensors.items() if key in wanted}
    filled = {own[key].data_ptr() for key in found}
    problems = [f"{key} {list(own[key].shape)} is missing" for key in own if own[key].data_ptr() not in filled]
    problems += [
        f"{key} is {list(tensor.shape)}, not {list(own[key].shape)}"
        for key, tensor in found.items()
        if tensor.shape != own[key].shape
    ]
    problems += [f"{key} {list(tensor.shape)} is unexpected" for key, tensor in tensors.items() if key not in wanted]
    if problems:
        raise weights.refusal(problems)
    module.load_state_dict(found, strict=False)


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
