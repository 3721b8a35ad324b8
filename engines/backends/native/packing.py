"""Lays matrices out as panels, one after another in the order that a step reads them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from engines.backends.native.integer_tiles import LINE_BYTES, PLANES, SCALE_BYTES
from engines.backends.native.memory import address, aligned, round_up
from engines.backends.native.target import PANEL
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
        return groups(matrix.inputs) * (PANEL * GROUP + SCALE_BYTES)
    return PANEL * matrix.inputs * getattr(torch, precision).itemsize


def slices(matrix: Matrix) -> list[slice]:
    """Runs of its panels that are small enough to convert at a time."""
    step = max(1, _SLICE // (PANEL * matrix.inputs))
    return [slice(start, start + step) for start in range(0, panels(matrix), step)]


def blocks_of(data: np.ndarray, matrix: Matrix) -> tuple[Tensor, Tensor]:
    """Views of integer weights: bytes [panels, groups, turns, PLANES, line], and scales [panels, groups, PANEL]."""
    shape = panels(matrix), groups(matrix.inputs)
    planes, scales = torch.from_numpy(data).tensor_split([len(data) - shape[0] * shape[1] * SCALE_BYTES])
    lines = planes.view(PLANES, *shape, -1, LINE_BYTES).permute(1, 2, 3, 0, 4)
    return lines, scales.view(torch.bfloat16).view(*shape, PANEL)


def _fill(packed: Packed, matrix: Matrix) -> None:
    weights = matrix.take()
    for run in slices(matrix):
        weight = weights[run.start * PANEL : run.stop * PANEL]
        if missing := -len(weight) % PANEL:
            weight = torch.nn.functional.pad(weight, (0, 0, 0, missing))
        if packed.precision == "int8":
            lines, scales = blocks_of(packed.data, matrix)
            _fill_int8(lines[run], scales[run], weight)
        else:
            lines = torch.from_numpy(packed.data).view(getattr(torch, packed.precision)).view(panels(matrix), -1, PANEL)
            lines[run] = weight.unflatten(0, (-1, PANEL)).transpose(1, 2)


def _fill_int8(lines: Tensor, scales: Tensor, weight: Tensor) -> None:
    steps, own_scales = quantize(weight.contiguous())
    pairs = steps.view(torch.int16).unflatten(0, (-1, PANEL)).movedim(1, -1)
    lines.view(torch.int16).unflatten(4, (2, PANEL)).copy_(pairs.unflatten(2, (-1, PLANES, 2)))
    scales.copy_(own_scales.unflatten(0, (-1, PANEL)).movedim(1, -1))
