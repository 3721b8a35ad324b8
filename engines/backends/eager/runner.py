"""Places a network on a torch device and steps it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from engines.backends.eager.ops import TorchOps
from engines.backends.eager.state import StatePart, TorchState
from engines.backends.eager.weights import BorrowedWeights, FloatWeights, Int8Weights
from engines.backends.quantize import precision_of
from engines.layers import Carry, Constant, Matrix, Wiring, parts_of
from engines.runner import Segment, rank


class TorchRunner:
    rank = staticmethod(rank)

    def __init__(self, network: Wiring, precision: str, device: torch.device, *, borrow: bool = False) -> None:
        """With `borrow` the network keeps its weights, and can still be placed elsewhere."""
        self._network, self._device = network, device
        self._attention_dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
        self._placed: dict[Matrix | Constant, Any] = {}
        self._state_parts: list[StatePart] = []
        for part in parts_of(network):
            if isinstance(part, Constant):
                self._placed[part] = part.tensor.to(device)
            elif not isinstance(part, Matrix):
                self._state_parts.append(part)
            elif borrow:
                self._placed[part] = BorrowedWeights(part.tensors, device)
            elif (stored := precision_of(part, precision)) == "int8":
                self._placed[part] = Int8Weights(part.take(), device)
            else:
                self._placed[part] = FloatWeights(part.take(), device, getattr(torch, stored))
        self.rewinds = not any(isinstance(part, Carry) for part in self._state_parts)

    def new_state(self) -> TorchState:
        return TorchState.empty(self._state_parts, self._device, self._attention_dtype)

    @torch.inference_mode()
    def step(self, segments: Sequence[Segment]) -> np.ndarray:
        return self._advance(segments).cpu().numpy()

    def _advance(self, segments: Sequence[Segment]) -> Tensor:
        """`step`, with the logits still on the device."""
        ops = TorchOps(self._placed, segments, self._device)
        hidden = self._network.hidden(ops)
        wanted: list[int] = []
        end = 0
        for state, ids, outputs, _ in segments:
            state.length += len(ids)
            end += len(ids)
            wanted += range(end - outputs, end)
        if not wanted:
            return hidden.new_empty(0, self._network.vocab_size)
        return self._network.logits(ops, hidden[wanted])
