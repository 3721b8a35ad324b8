"""A sequence's state as torch tensors."""

import torch
from torch import Tensor

from engines.layers import Carry, History, KeyValues

_BUCKET = 128
StatePart = History | KeyValues | Carry


class TorchState:
    """Keys and values are [2, heads, entries, head_dim], other history is [positions, width]."""

    def __init__(self, tensors: dict[StatePart, Tensor], length: int = 0) -> None:
        self.tensors = tensors
        self.length = self._capacity = length

    @classmethod
    def empty(cls, parts: list[StatePart], device: torch.device, attention_dtype: torch.dtype) -> "TorchState":
        tensors: dict[StatePart, Tensor] = {}
        for part in parts:
            if isinstance(part, KeyValues):
                tensors[part] = torch.zeros(2, part.heads, 0, part.head_dim, device=device, dtype=attention_dtype)
            else:
                tensors[part] = torch.zeros(part.rows if isinstance(part, Carry) else 0, part.width, device=device)
        return cls(tensors)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def reserve(self, length: int) -> None:
        if length <= self._capacity:
            return
        capacity = -(-max(length, self._capacity * 3 // 2) // _BUCKET) * _BUCKET
        for part, tensor in self.tensors.items():
            if not isinstance(part, Carry):
                missing = _entries(part, capacity) - tensor.shape[-2]
                self.tensors[part] = torch.nn.functional.pad(tensor, (0, 0, 0, missing))
        self._capacity = capacity

    def fork(self, length: int) -> "TorchState":
        copies = {part: tensor[..., : _entries(part, length), :].clone() for part, tensor in self.tensors.items()}
        return TorchState(copies, length)


def _entries(part: StatePart, length: int) -> int:
    if isinstance(part, Carry):
        return part.rows
    return length * part.pieces if isinstance(part, KeyValues) else length
