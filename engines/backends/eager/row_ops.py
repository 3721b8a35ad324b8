"""The torch operations that need no state. Activations are float32 tensors [rows, width] at every precision."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from engines.layers import Activation, Constant, KeyValues, Matrix, Operand, Rotary, Scoring
from engines.layers.pointwise import ACTIVATIONS, FUNCTIONS

Placed = Mapping[Matrix | Constant, Any]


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
        return ACTIVATIONS[kind](x)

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

    def tokens(self) -> Tensor:
        return self._tokens[:, None].float()

    def table(self, table: Constant, index: Tensor | None = None) -> Tensor:
        rows = self._placed[table]
        return rows[(self._positions if index is None else index[:, 0].long()).clamp(0, len(rows) - 1)]

    def apply(self, function: str, operands: Sequence[Operand]) -> Tensor:
        def read(source: Tensor | Constant, columns: Constant | None) -> Tensor:
            x = self._placed[source] if isinstance(source, Constant) else source
            return x if columns is None else x.index_select(1, self._placed[columns])

        return FUNCTIONS[function](*(read(*operand) for operand in operands))

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts), dim=1)

    def reduce(self, x: Tensor, function: str, size: int, inner: int) -> Tensor:
        return getattr(torch, function)(x.unflatten(1, (-1, size, inner)), 2).flatten(1)

    def top(self, x: Tensor, size: int, count: int) -> Tensor:
        return x.unflatten(1, (-1, size)).topk(count).indices.flatten(1).float()

    def pick(self, x: Tensor, columns: Tensor) -> Tensor:
        return x.gather(1, columns.long().clamp(0, x.shape[1] - 1))

    def _bias(self, history: KeyValues, scoring: Scoring | None, asking: Tensor, entries: int, heads: int) -> Tensor:
        """For `attention`: minus infinity where the entries `asking` [sequences, count] may not look."""
        asking = asking.repeat(1, heads // history.heads)[:, None, :, None]
        asked = torch.arange(entries, device=self._device)
        hidden = asked > asking
        if span := history.block * history.pieces:
            hidden |= asked // span != asking // span
        if history.window:
            hidden |= asking // history.pieces - asked // history.pieces >= history.window
        if scoring is None or scoring.bias is None:
            return torch.where(hidden, -torch.inf, 0.0)
        table = self._placed[scoring.bias]
        head = torch.arange(heads, device=self._device)[:, None].expand(-1, asking.shape[2] * history.heads // heads)
        distance = (asking - asked).clamp(0, table.shape[1] - 1)
        return torch.where(hidden, -torch.inf, table[head.reshape(history.heads, -1, 1), distance])


def route(scores: Tensor, chosen: int) -> tuple[Tensor, Tensor]:
    """The weights and the numbers of each row's experts, both [rows, chosen]."""
    weights, choices = scores.softmax(1).topk(chosen, dim=1)
    return weights / weights.sum(1, keepdim=True), choices


def attention(query: Tensor, cache: Tensor, bias: Tensor | None, scoring: Scoring | None) -> Tensor:
    """Queries [sequences, heads, count, head_dim] over a cache [sequences, 2, key heads, entries, head_dim]."""
    keys, values = cache.unbind(1)
    # Heads that share a key head pass as more queries of one head. With `enable_gqa` and a mask, CUDA would not fuse.
    grouped = query.to(cache.dtype).reshape(*keys.shape[:2], -1, keys.shape[-1])
    if scoring and scoring.cap:
        scores = ((grouped @ keys.mT).float() * (scoring.scale / scoring.cap)).tanh() * scoring.cap
        result = (scores if bias is None else scores + bias).softmax(-1).to(cache.dtype) @ values
    else:
        mask, scale = None if bias is None else bias.to(cache.dtype), scoring.scale if scoring else None
        result = functional.scaled_dot_product_attention(grouped, keys, values, mask, scale=scale)
    return result.reshape(query.shape)
