"""Kernels over packed matrices. A product's items are panels, so each thread reads unbroken runs of weights."""

from numpy import float32

from engines.backends.native.compiler import Kernel, Words, helper
from engines.backends.native.integer_tiles import (
    INT8_PIECE,
    INT8_WORDS,
    LINE_BYTES,
    PLANE_PREFETCH_BYTES,
    PLANES,
    int8_tile,
)
from engines.backends.native.intrinsics import address_of, bits_of, float_from, floats, int8s, shift, uint16s, words
from engines.backends.native.kernels import maths
from engines.backends.native.kernels.records import (
    FIRST,
    LAST,
    ROW_COUNT,
    STRIDE,
    WIDTH,
    Batch,
    Task,
    View,
    field,
    row_of,
)
from engines.backends.native.target import FLOAT_TILE, INT8_TILE, PANEL
from engines.backends.native.tiles import PREFETCH_BYTES, bfloat16_tile, float32_tile
from engines.backends.quantize import GROUP

#: Bytes a weight; it tells a kernel how a matrix is stored.
ITEM_BYTES = {"int8": 1, "bfloat16": 2, "float32": 4}
_LARGEST_STEP = float32(32767)
_TINY = float32(1e-30)


@helper
def tile_rows(remaining: int, most: int) -> int:
    """Tiles of even height: 4 + 4 is faster than 6 + 2."""
    tiles = (remaining + most - 1) // most
    return (remaining + tiles - 1) // tiles


@Kernel
def quantize(task: Task, out: View, x: View, groups: int) -> None:
    """Each row as `int8_tile` takes it."""
    for row in range(task[FIRST], task[LAST]):
        for group in range(groups):
            source, own = shift(row_of(x, row), group * GROUP), shift(row_of(out, row), group * INT8_WORDS)
            count = min(GROUP, x[WIDTH] - group * GROUP)  # the weights past the end are zero
            peak = maths.largest_magnitude(source, count) + _TINY
            own[INT8_WORDS - 1], inverse = peak / _LARGEST_STEP, _LARGEST_STEP / peak
            for index in range(count):
                uint16s(own)[index] = bits_of(source[index] * inverse + maths.ROUNDER)


@helper
def _int8_rows(task: Task, out: View, x: View, weights: int, groups: int, first: int, end: int) -> None:
    """With several tiles, each fetches its share of the next panel, so that memory is never idle while they sum."""
    matrix, tiles = (weights, (out[WIDTH] + PANEL - 1) // PANEL, groups), (end - first + INT8_TILE - 1) // INT8_TILE
    size, pace = groups * INT8_PIECE, INT8_PIECE // tiles
    distance, share = size if tiles > 1 else PLANE_PREFETCH_BYTES, size // tiles
    for panel in range(task[FIRST], task[LAST]):
        row = first
        for tile in range(tiles):
            rows = tile_rows(end - row, INT8_TILE)
            result, fetch = shift(row_of(out, row), panel * PANEL), (distance + tile * share, pace)
            int8_tile(result, out[STRIDE], row_of(x, row), x[STRIDE], rows, matrix, panel, fetch)
            row += rows


@helper
def _float_rows(task: Task, out: View, x: View, weights: int, item_bytes: int, first: int, end: int) -> None:
    for panel in range(task[FIRST], task[LAST]):
        row, start = first, weights + panel * PANEL * x[WIDTH] * item_bytes
        while row < end:
            rows = tile_rows(end - row, FLOAT_TILE)
            result = shift(row_of(out, row), panel * PANEL)
            if item_bytes == 4:
                float32_tile(
                    result, out[STRIDE], row_of(x, row), x[STRIDE], rows, start, x[WIDTH], False, PREFETCH_BYTES
                )
            else:
                bfloat16_tile(
                    result, out[STRIDE], row_of(x, row), x[STRIDE], rows, start, x[WIDTH], False, PREFETCH_BYTES
                )
            row += rows


@helper
def _run_of(task: Task, weights: int, ends: Words, run: int) -> tuple[int, int]:
    """The weights and the last row of a run of rows. Without `ends` there is one run; with it, `weights` is a list.

    The int8 product skips a run whose weights are 0.
    """
    return (words(weights)[run], ends[run]) if address_of(ends) else (weights, task[ROW_COUNT])


@Kernel
def int8_product(task: Task, out: View, x: View, weights: int, groups: int, ends: Words) -> None:
    run = first = 0
    while first < task[ROW_COUNT]:
        own, end = _run_of(task, weights, ends, run)
        if own and end > first:
            _int8_rows(task, out, x, own, groups, first, end)
        run, first = run + 1, end


@Kernel
def float_product(task: Task, out: View, x: View, weights: int, item_bytes: int, ends: Words) -> None:
    run = first = 0
    while first < task[ROW_COUNT]:
        own, end = _run_of(task, weights, ends, run)
        if end > first:
            _float_rows(task, out, x, own, item_bytes, first, end)
        run, first = run + 1, end


@Kernel
def lookup(task: Task, out: View, batch: Batch, key: int, weights: int, item_bytes: int, panels: int) -> None:
    """Read rows back out of the panels, so that a tied embedding is stored once. The items are rows."""
    width, groups = out[WIDTH], (out[WIDTH] + GROUP - 1) // GROUP
    for row in range(task[FIRST], task[LAST]):
        result = row_of(out, row)
        panel, lane = divmod(field(batch, row, key), PANEL)
        for index in range(width):
            if item_bytes == 4:
                result[index] = floats(weights)[(panel * width + index) * PANEL + lane]
            elif item_bytes == 2:
                result[index] = float_from(uint16s(weights)[(panel * width + index) * PANEL + lane] << 16)
            else:
                block, plane = panel * groups + index // GROUP, panels * groups * INT8_PIECE
                turn, number = divmod(index % GROUP // 4, PLANES)
                line = int8s(weights + number * plane + block * INT8_PIECE + turn * LINE_BYTES)
                step = line[(index % 4 // 2 * PANEL + lane) * 2 + index % 2]
                result[index] = float32(step) * float_from(
                    uint16s(weights + PLANES * plane)[block * PANEL + lane] << 16
                )
