"""`Ops` in torch for any ragged batch, one sequence at a time. It is the reference for the other ways to step."""

from collections.abc import Iterator, Sequence
from typing import cast

import torch
from torch import Tensor

from engines.backends.eager.row_ops import Placed, RowOps, attention, route
from engines.backends.eager.state import StatePart, TorchState
from engines.layers import Carry, Constant, History, KeyValues, Layer, Matrix, Scoring, Turn
from engines.runner import Segment


class TorchOps(RowOps):
    """The operations of one step."""

    def __init__(self, placed: Placed, segments: Sequence[Segment], device: torch.device) -> None:
        tokens = [token for segment in segments for token in segment.ids]
        positions = [segment.state.length + offset for segment in segments for offset in range(len(segment.ids))]
        super().__init__(placed, torch.tensor([tokens, positions], device=device))
        self._segments = segments

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, history: KeyValues, scoring: Scoring | None = None
    ) -> Tensor:
        pieces, outputs = history.pieces, []
        for rows, position, cache in self._sequences(history):
            count = rows.stop - rows.start
            start, end = position * pieces, (position + count) * pieces
            query, key, value = (  # [heads, entries, head_dim]
                x[rows].reshape(count * pieces, -1, history.head_dim).transpose(0, 1) for x in (queries, keys, values)
            )
            cache[0, :, start:end], cache[1, :, start:end] = key, value
            bias = None
            if end - start > 1 or history.block or history.window or (scoring and scoring.bias):
                asking = torch.arange(start, end, device=self._device)
                bias = self._bias(history, scoring, asking[None], end, len(query))
            output = attention(query[None], cache[None, :, :, :end], bias, scoring)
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
        weights, choices = route(scores, chosen)
        output = torch.zeros_like(x)
        for index, expert in enumerate(experts):
            rows, slots = torch.where(choices == index)
            if len(rows):
                output.index_add_(0, rows, expert(self, x[rows]) * weights[rows, slots, None])
        return output

    def switch(self, x: Tensor, matrices: Sequence[Matrix], choice: Tensor) -> Tensor:
        output = x.new_empty(len(x), matrices[0].outputs)
        for index in choice.unique().tolist():
            rows = choice[:, 0] == index
            output[rows] = self.linear(x[rows], matrices[int(index)])
        return output

    def recur(self, inputs: Sequence[Tensor], carries: Sequence[Carry], turn: Turn) -> Sequence[Tensor]:
        results = []
        for sequence in zip(*map(self._sequences, carries), strict=True):
            rows, kept = sequence[0][0], [storage for _, _, storage in sequence]
            states: Sequence[Tensor] = [storage.clone() for storage in kept]
            for row in range(rows.start, rows.stop):
                outputs, states = turn(self, [x[row : row + 1] for x in inputs], states)
                results.append(outputs)
            for storage, state in zip(kept, states, strict=True):
                storage.copy_(state)
        return [torch.cat(rows) for rows in zip(*results, strict=True)]

    def _sequences(self, part: StatePart) -> Iterator[tuple[slice, int, Tensor]]:
        """For each sequence: its rows in the step, the position of the first, and its storage for `part`."""
        row = 0
        for state, ids, *_ in self._segments:
            yield slice(row, row + len(ids)), state.length, cast(TorchState, state).tensors[part]
            row += len(ids)
