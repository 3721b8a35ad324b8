"""A sequence's state as torch tensors."""

import torch
from torch import Tensor

from engines.layers import Carry, History, KeyValues

_BUCKET = 128  # tokens; the cache memory limit charges a sequence by blocks of this size
StatePart = History | KeyValues | Carry
Tensors = dict[StatePart, Tensor]


class TorchState:
    """Keys and values are [2, heads, entries, head_dim], other history is [positions, width].

    While it decodes through a graph, its newest copy lies in a slot of the runner's. It keeps its own tensors even
    then, so leaving the slot needs no memory, and `nbytes` is all that dropping the state frees.
    """

    def __init__(self, tensors: Tensors, length: int = 0) -> None:
        self.tensors = tensors
        self.length = self._capacity = length
        self.slot: Tensors | None = None

    @classmethod
    def empty(cls, parts: list[StatePart], device: torch.device, attention_dtype: torch.dtype) -> "TorchState":
        tensors: Tensors = {}
        for part in parts:
            if isinstance(part, KeyValues):
                dtype = torch.float32 if part.exact else attention_dtype
                tensors[part] = torch.zeros(2, part.heads, 0, part.head_dim, device=device, dtype=dtype)
            else:
                tensors[part] = torch.zeros(part.rows if isinstance(part, Carry) else 0, part.width, device=device)
        return cls(tensors)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def reserve(self, length: int) -> None:
        if length <= self._capacity:
            return
        capacity = -(-length // _BUCKET) * _BUCKET
        for part, tensor in self.tensors.items():
            if not isinstance(part, Carry):
                missing = entries(part, capacity) - tensor.shape[-2]
                self.tensors[part] = torch.nn.functional.pad(tensor, (0, 0, 0, missing))
        self._capacity = capacity

    def fork(self, length: int) -> "TorchState":
        newest = self.slot or self.tensors
        return TorchState({part: _first(part, tensor, length).clone() for part, tensor in newest.items()}, length)

    def enter(self, slot: Tensors) -> None:
        for part, tensor in slot.items():
            tensor.zero_()  # a mask would not hide a NaN that another sequence left
            _first(part, tensor, self.length).copy_(_first(part, self.tensors[part], self.length))
        self.slot = slot

    def leave(self) -> None:
        for part, tensor in (self.slot or {}).items():
            _first(part, self.tensors[part], self.length).copy_(_first(part, tensor, self.length))
        self.slot = None


def entries(part: StatePart, length: int) -> int:
    """The size of the part's last axis but one, for this many tokens."""
    if isinstance(part, Carry):
        return part.rows
    return length * part.pieces if isinstance(part, KeyValues) else length


def _first(part: StatePart, tensor: Tensor, length: int) -> Tensor:
    return tensor[..., : entries(part, length), :]
