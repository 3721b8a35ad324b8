"""Lays matrices out as panels, one after another in the order that a step reads them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from engines.backends.native.memory import address, aligned, round_up
from engines.backends.native.target import PANEL
from engines.backends.native.tiles import BLOCK_BYTES
from engines.backends.quantize import GROUP, precision_of, quantize
from engines.layers import Matrix

_SLICE = 1 << 18  # weights converted at a time, so that the copies stay small and in cache


class Packed(NamedTuple):
    data: np.ndarray
    precision: str

    @property
    def address(self) -> int:
        return address(self.data)


def pack_all(matrices: Sequence[Matrix], precision: str) -> dict[Matrix, Packed]:
    """One allocation holds them all, which lets Linux back it with huge pages."""
    sizes = [panels(matrix) * _panel_bytes(matrix, precision_of(matrix, precision)) for matrix in matrices]
    arena, start, packed = aligned(sum(map(round_up, sizes)), np.uint8), 0, {}
    for matrix, size in zip(matrices, sizes, strict=True):
        packed[matrix] = Packed(arena[start : start + size], precision_of(matrix, precision))
        _fill(packed[matrix], matrix)
        start += round_up(size)
    return packed


def panels(matrix: Matrix) -> int:
    return -(-matrix.outputs // PANEL)


def groups(inputs: int) -> int:
    return -(-inputs // GROUP)


def _panel_bytes(matrix: Matrix, precision: str) -> int:
    if precision == "int8":
        return groups(matrix.inputs) * BLOCK_BYTES
    return PANEL * matrix.inputs * getattr(torch, precision).itemsize


def _fill(packed: Packed, matrix: Matrix) -> None:
    at_a_time = max(1, _SLICE // (PANEL * matrix.inputs))
    targets = torch.from_numpy(packed.data).view(panels(matrix), -1).split(at_a_time)
    for target, weight in zip(targets, matrix.take().split(at_a_time * PANEL), strict=True):
        if missing := -len(weight) % PANEL:
            weight = torch.nn.functional.pad(weight, (0, 0, 0, missing))
        if packed.precision == "int8":
            _fill_int8(target, weight)
        else:
            lines = target.view(getattr(torch, packed.precision)).unflatten(1, (-1, PANEL))
            lines.copy_(weight.unflatten(0, (-1, PANEL)).transpose(1, 2))


def _fill_int8(target: Tensor, weight: Tensor) -> None:
    steps, scales = quantize(weight.contiguous())
    # A pair of steps and a scale are both 16 bits, so a block is [GROUP / 2 + 1][PANEL] of those.
    columns = torch.cat([steps.view(torch.int16), scales.view(torch.int16)[..., None]], dim=2).flatten(1)
    target.view(torch.int16).unflatten(1, (-1, PANEL)).copy_(columns.unflatten(0, (-1, PANEL)).transpose(1, 2))
