"""`Ops` for one token of each sequence, in shapes that never change.

Nothing here may read a tensor's values on the host, or make a tensor from Python data: a graph would keep the first
answer for good.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from engines.backends.eager.row_ops import Placed, RowOps, attention, route
from engines.backends.eager.state import Tensors
from engines.layers import Carry, Constant, History, KeyValues, Layer, Matrix, Scoring, Turn, Wiring


def fixed_step(network: Wiring, placed: Placed, inputs: Tensor, slots: Tensors, logits: Tensor) -> None:
    """Read tokens and positions [2, rows], advance row i's state in `slots[part][i]`, and fill `logits`."""
    ops = FixedOps(placed, inputs, slots)
    logits.copy_(network.logits(ops, network.hidden(ops)))


class FixedOps(RowOps):
    """A row touches only its own slot, whose history is zero from the row's position on."""

    def __init__(self, placed: Placed, inputs: Tensor, slots: Tensors) -> None:
        super().__init__(placed, inputs)
        self._slots = slots
        self._lookouts: dict[tuple[object, ...], tuple[Tensor, Tensor]] = {}  # shared by layers of one shape

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, history: KeyValues, scoring: Scoring | None = None
    ) -> Tensor:
        cache, rows, pieces = self._slots[history], len(queries), history.pieces
        query, key, value = (  # [rows, heads, pieces, head_dim]
            x.reshape(rows, pieces, -1, history.head_dim).transpose(1, 2) for x in (queries, keys, values)
        )
        shape = query.shape[1], history.heads, pieces, history.block, history.window, scoring and scoring.bias
        if shape not in self._lookouts:
            asking = self._positions[:, None] * pieces + torch.arange(pieces, device=self._device)
            self._lookouts[shape] = asking, self._bias(history, scoring, asking, cache.shape[3], shape[0])
        asking, bias = self._lookouts[shape]
        new = torch.stack([key, value], dim=1).to(cache.dtype)
        cache.scatter_(3, asking[:, None, None, :, None].expand_as(new), new)
        return attention(query, cache, bias, scoring).transpose(1, 2).reshape(rows, -1).float()

    def mix_history(self, x: Tensor, history: History, taps: Constant, mixing: Constant, gain: Constant) -> Tensor:
        past, matrices = self._slots[history], self._placed[mixing]
        past.scatter_(1, self._positions[:, None, None].expand_as(x[:, None]), x[:, None])
        lags = self._positions[:, None] - torch.arange(past.shape[1], device=self._device)
        convolved = (self._placed[taps][lags.clamp(min=0)] * past).sum(1)
        by_head = past.unflatten(2, (len(matrices), -1))
        mixed = torch.einsum("hrs,rshc->rhc", matrices[:, self._positions, : past.shape[1]], by_head)
        return convolved + self._placed[gain] * mixed.flatten(1)

    def convolve(self, x: Tensor, carry: Carry, taps: Constant) -> Tensor:
        inputs = torch.cat([self._slots[carry], x[:, None]], dim=1)
        self._slots[carry].copy_(inputs[:, 1:])
        return (inputs * self._placed[taps].flip(0)).sum(1)

    def scan(self, x: Tensor, step: Tensor, write: Tensor, read: Tensor, carry: Carry, decay: Constant) -> Tensor:
        hidden = self._slots[carry]
        hidden.mul_((step[:, None] * self._placed[decay]).exp()).addcmul_(write[:, :, None], (step * x)[:, None])
        return (read[:, None] @ hidden)[:, 0]

    def mix_experts(self, x: Tensor, scores: Tensor, experts: Sequence[Layer], chosen: int) -> Tensor:
        """Every expert runs on every row, since routing would change the shapes."""
        weights, choices = route(scores, chosen)
        outputs = torch.stack([expert(self, x) for expert in experts], dim=1)
        return (outputs.gather(1, choices[:, :, None].expand(-1, -1, x.shape[1])) * weights[:, :, None]).sum(1)

    def switch(self, x: Tensor, matrices: Sequence[Matrix], choice: Tensor) -> Tensor:
        outputs = torch.stack([self.linear(x, matrix) for matrix in matrices], dim=1)
        return outputs.gather(1, choice.long()[:, :, None].expand(-1, -1, outputs.shape[2]))[:, 0]

    def recur(self, inputs: Sequence[Tensor], carries: Sequence[Carry], turn: Turn) -> Sequence[Tensor]:
        outputs, states = turn(self, inputs, [self._slots[carry][:, 0].clone() for carry in carries])
        for carry, state in zip(carries, states, strict=True):
            self._slots[carry].copy_(state[:, None])
        return outputs
