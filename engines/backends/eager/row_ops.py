"""The torch operations that need no state. Activations are float32 tensors [rows, width] at every precision."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from engines.layers import Activation, Constant, KeyValues, Matrix, Rotary

Placed = Mapping[Matrix | Constant, Any]
_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "softplus": functional.softplus,
    "relu": functional.relu,
}


class RowOps:
    """The part of `Ops` that the eager step and the fixed-shape step share. One instance serves one step."""

    def __init__(self, placed: Placed, inputs: Tensor) -> None:
        self._placed, self._device = placed, inputs.device
        self._tokens, self._positions = inputs
        self._turns: dict[Rotary, tuple[Tensor, Tensor]] = {}

    def lookup(self, table: Matrix, by: str) -> Tensor:
        return self._placed[table].rows(self._tokens if by == "token" else self._positions)

    def linear(self, x: Tensor, matrix: Matrix) -> Tensor:
        return self._placed[matrix].project(x)

    def split(self, x: Tensor, widths: Sequence[int]) -> Sequence[Tensor]:
        return x.split(list(widths), dim=1)

    def add(self, x: Tensor, y: Tensor | Constant) -> Tensor:
        return x + (self._placed[y] if isinstance(y, Constant) else y)

    def multiply(self, x: Tensor, y: Tensor | Constant) -> Tensor:
        return x * (self._placed[y] if isinstance(y, Constant) else y)

    def activate(self, x: Tensor, kind: Activation) -> Tensor:
        return _ACTIVATIONS[kind](x)

    def clamp(self, x: Tensor, lowest: float, highest: float) -> Tensor:
        return x.clamp(lowest, highest)

    def normalize(self, x: Tensor, weight: Constant, epsilon: float, centre: bool) -> Tensor:
        gain = self._placed[weight]
        norm: Callable[..., Tensor] = functional.layer_norm if centre else functional.rms_norm
        return norm(x.unflatten(1, (-1, len(gain))), gain.shape, gain, eps=epsilon).flatten(1)

    def rotate(self, x: Tensor, rotary: Rotary) -> Tensor:
        if rotary not in self._turns:
            positions = self._positions % rotary.block if rotary.block else self._positions
            positions = positions[:, None] * rotary.pieces + torch.arange(rotary.pieces, device=self._device)
            angles = positions[..., None] * self._placed[rotary.frequencies]  # [rows, pieces, head_dim / 2]
            cos, sin = angles.cos() * rotary.amplitude, angles.sin() * rotary.amplitude
            self._turns[rotary] = cos[:, :, None], torch.stack([-sin, sin], dim=2)
        cos, sin = self._turns[rotary]
        halves = x.unflatten(1, (-1, 2, cos.shape[-1]))
        return torch.addcmul(halves * cos, halves.flip(2), sin).flatten(1)


def route(scores: Tensor, chosen: int) -> tuple[Tensor, Tensor]:
    """The weights and the numbers of each row's experts, both [rows, chosen]."""
    weights, choices = scores.softmax(1).topk(chosen, dim=1)
    return weights / weights.sum(1, keepdim=True), choices


def attention_bias(history: KeyValues, asking: Tensor, entries: int, heads: int, dtype: torch.dtype) -> Tensor:
    """For `attention`: zero where the entries `asking` [sequences, count] may look, and elsewhere minus infinity."""
    asking = asking.repeat(1, heads // history.heads)[:, None, :, None]
    asked = torch.arange(entries, device=asking.device)
    hidden = asked > asking
    if span := history.block * history.pieces:
        hidden |= asked // span != asking // span
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)


def attention(query: Tensor, cache: Tensor, bias: Tensor | None) -> Tensor:
    """Queries [sequences, heads, count, head_dim] over a cache [sequences, 2, key heads, entries, head_dim]."""
    keys, values = cache.unbind(1)
    # Heads that share a key head pass as more queries of one head. With `enable_gqa` and a mask, CUDA would not fuse.
    grouped = query.to(cache.dtype).reshape(*keys.shape[:2], -1, keys.shape[-1])
    return functional.scaled_dot_product_attention(grouped, keys, values, bias).reshape(query.shape)
