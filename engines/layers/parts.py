"""What layers own: weights, and declarations of state. A backend decides how each is stored."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass

import torch
from torch import Tensor


class Matrix:
    """Weights [outputs, inputs], given as one tensor or several stacked by rows. `exact` keeps them in float32."""

    def __init__(self, *tensors: Tensor, exact: bool = False) -> None:
        self.outputs = sum(tensor.shape[0] for tensor in tensors)
        self.inputs = tensors[0].shape[1]
        self.exact = exact
        self.tensors = tensors

    def take(self) -> Tensor:
        """Hand the weights to a backend, once, so that the checkpoint's copy can be freed."""
        tensors, self.tensors = self.tensors, ()
        return tensors[0].detach() if len(tensors) == 1 else torch.cat(tensors)


class Constant:
    """A tensor that stays in float32 at every precision."""

    def __init__(self, tensor: Tensor) -> None:
        # A copy, so that a view does not keep a larger tensor alive.
        self.tensor = tensor.to(torch.float32, copy=True, memory_format=torch.contiguous_format)


class Columns(Constant):
    """Which column of a row stands at each place of another row."""

    def __init__(self, columns: Tensor) -> None:
        self.tensor = columns.to(torch.int64)


@dataclass(frozen=True, eq=False)
class History:
    """State that grows by `width` numbers a position, and can be cut back."""

    width: int


@dataclass(frozen=True, eq=False)
class KeyValues:
    """The history of an attention layer.

    With `pieces` above 1, a token's heads are consecutive sub-tokens of one head. With `block`, a token
    attends only within its own block of that many tokens. With `window`, it attends to that many tokens, itself
    included. `exact` keeps the keys and values in float32.
    """

    heads: int
    head_dim: int
    pieces: int = 1
    block: int = 0
    window: int = 0
    exact: bool = False


@dataclass(frozen=True, eq=False)
class Scoring:
    """An attention score is cap · tanh(scale · query · key / cap) + bias[query head, distance]."""

    scale: float
    cap: float = 0.0  # 0: none
    bias: Constant | None = None  # [query heads, distances]; the last column serves all greater distances


@dataclass(frozen=True, eq=False)
class Carry:
    """State of a fixed size [rows, width], zero at first, which cannot be rewound."""

    rows: int
    width: int


Part = Matrix | Constant | History | KeyValues | Carry


def parts_of(layer: object) -> list[Part]:
    """Every part below a layer, once each, in the order of its fields."""
    return list(dict.fromkeys(_walk(layer)))


def _walk(node: object) -> Iterator[Part]:
    if isinstance(node, Part):
        yield node
    elif isinstance(node, list | tuple):
        for item in node:
            yield from _walk(item)
    elif is_dataclass(node):
        for field in fields(node):
            yield from _walk(getattr(node, field.name))
