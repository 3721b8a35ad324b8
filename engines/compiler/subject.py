"""What the compiler needs to know of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Subject:
    module: torch.nn.Module  # in eval mode, with float32 weights
    logits: Callable[[Tensor], Tensor]  # from ids [1, T] to [1, T, V], or to [1, 1, V] for the last position alone
    context_length: int
    token_count: int  # the ids below this can occur
    device: torch.device
    whole_windows: bool = False  # it takes exactly `context_length` ids
    text: Sequence[int] = ()  # the ids of some ordinary text, on which rounding is measured
    code: bytes = b""  # the source of the model's own files
