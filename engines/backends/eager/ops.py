"""`Ops` in torch. Activations are float32 tensors [rows, width] at every precision."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional

from engines.backends.eager.state import StatePart, TorchState
from engines.layers import Activation, Carry, Constant, History, KeyValues, Layer, Matrix, Rotary
from engines.runner import Segment

_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "softplus": functional.softplus,
    "relu": functional.relu,
}


class TorchOps:
    """The operations of one step."""

    def __init__(self, placed: Mapping[Matrix | Constant, Any], segments: Sequence[Segment], device: torch.device):
        self._placed, self._segments, self._device = placed, segments, device
        tokens = [token for segment in segments for token in segment.ids]
        positions = [segment.state.length + offset for segment in segments for offset in range(len(segment.ids))]
        self._tokens, self._positions = torch.tensor([tokens, positions], device=device)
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
            self._turns[rotary] = angles.cos() * rotary.amplitude, angles.sin() * rotary.amplitude
        cos, sin = self._turns[rotary]
        first, second = x.unflatten(1, (-1, 2, cos.shape[-1])).unbind(2)
        return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=2).flatten(1)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, history: KeyValues) -> Tensor:
        pieces, outputs = history.pieces, []
        for rows, position, cache in self._sequences(history):
            count = rows.stop - rows.start
            start, end = position * pieces, (position + count) * pieces
            query, key, value = (  # [heads, entries, head_dim]
                x[rows].reshape(count * pieces, -1, history.head_dim).transpose(0, 1).to(cache.dtype)
                for x in (queries, keys, values)
            )
            cache[0, :, start:end], cache[1, :, start:end] = key, value
            mask = None
            if end - start > 1 or history.block:
                entries = torch.arange(end, device=self._device)
                mask = entries <= entries[start:, None]
                if history.block:
                    blocks = entries // (history.block * pieces)
                    mask &= blocks == blocks[start:, None]
            output = functional.scaled_dot_product_attention(
                query[None], cache[None, 0, :, :end], cache[None, 1, :, :end], mask, enable_gqa=len(query) > len(key)
            )
            outputs.append(output[0].transpose(0, 1).reshape(count, -1))
        return torch.cat(outputs).float()

    def mix_history(self, x: Tensor, history: History, taps: Constant, mixing: Constant, gain: Constant) -> Tensor:
        weights, matrices, outputs = self._placed[taps], self._placed[mixing], []
        for rows, start, past in self._sequences(history):
            end = start + rows.stop - rows.start
            past[start:end] = x[rows]
            by_head = past[:end].unflatten(1, (len(matrices), -1))
            mixed = torch.einsum("hts,shc->thc", matrices[:, start:end, :end].tril(start), by_head).flatten(1)
            oldest_first = weights[:end].flip(0)
            convolved = [(oldest_first[end - 1 - t :] * past[: t + 1]).sum(0) for t in range(start, end)]
            outputs.append(torch.stack(convolved) + self._placed[gain] * mixed)
        return torch.cat(outputs)

    def convolve(self, x: Tensor, carry: Carry, taps: Constant) -> Tensor:
        oldest_first, outputs = self._placed[taps].flip(0).T, []
        for rows, _, tail in self._sequences(carry):
            inputs = torch.cat([tail, x[rows]])
            outputs.append((inputs.unfold(0, carry.rows + 1, 1) * oldest_first).sum(2))
            tail.copy_(inputs[len(inputs) - carry.rows :])
        return torch.cat(outputs)

    def scan(self, x: Tensor, step: Tensor, write: Tensor, read: Tensor, carry: Carry, decay: Constant) -> Tensor:
        outputs = []
        for rows, _, hidden in self._sequences(carry):
            for row in range(rows.start, rows.stop):
                hidden.mul_((step[row] * self._placed[decay]).exp()).addr_(write[row], step[row] * x[row])
                outputs.append(read[row] @ hidden)
        return torch.stack(outputs)

    def mix_experts(self, x: Tensor, scores: Tensor, experts: Sequence[Layer], chosen: int) -> Tensor:
        weights, choices = scores.softmax(1).topk(chosen, dim=1)
        weights = weights / weights.sum(1, keepdim=True)
        output = torch.zeros_like(x)
        for index, expert in enumerate(experts):
            rows, slots = torch.where(choices == index)
            if len(rows):
                output.index_add_(0, rows, expert(self, x[rows]) * weights[rows, slots, None])
        return output

    def _sequences(self, part: StatePart) -> Iterator[tuple[slice, int, Tensor]]:
        """For each sequence: its rows in the step, the position of the first, and its storage for `part`."""
        row = 0
        for state, ids, _ in self._segments:
            yield slice(row, row + len(ids)), state.length, cast(TorchState, state).tensors[part]
            row += len(ids)
