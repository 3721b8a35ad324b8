"""Kernels that bound every logit from above with a 4-bit head, and score exactly only the panels that may matter."""

import math

from numpy import float32

from engines.backends.native.compiler import Floats, Kernel, helper
from engines.backends.native.integer_tiles import (
    INT4_CORRECTION,
    INT4_LARGEST_STEP,
    INT4_MARGIN,
    INT4_PIECE,
    INT4_SCALE,
    INT4_WORDS,
    INT8_PIECE,
    PLANE_PREFETCH_BYTES,
    int4_tile,
    int8_tile,
)
from engines.backends.native.intrinsics import bits_of, int8s, shift, words
from engines.backends.native.kernels import maths
from engines.backends.native.kernels.matrices import tile_rows
from engines.backends.native.kernels.ranking import MOST_RANKED, keep_best
from engines.backends.native.kernels.records import FIRST, LAST, ROW_COUNT, STRIDE, WIDTH, Task, View, row_of
from engines.backends.native.target import INT8_TILE, PANEL
from engines.backends.native.vectors import panel_peak
from engines.backends.quantize import GROUP

#: For each row, its `Shortlist` and the floor that was found for it.
Requests = Floats
COUNT, REACH, FLOOR = range(3)
REQUEST_FIELDS = 3
#: A row of chosen panels is words: how many there are, and then their numbers.
Chosen = View
#: `rescore` deals each row's panels to this many items.
SHARES = 16

#: The 4-bit step that stands for zero lies between two steps.
MIDDLE = float32(7.5)
# A weight's rounding error is uniform within a step, so a sum of many is normal. The bound is four deviations up.
_MARGIN = float32(4 / math.sqrt(12))
_LARGEST_STEP, _TINY, _INFINITY = float32(INT4_LARGEST_STEP), float32(1e-30), float32(math.inf)


def row_widths(panels: int, groups: int) -> tuple[int, int, int]:
    """Of what `prepare` writes, of `Chosen`, and of the scratch for the best logits and each panel's peak."""
    return groups * INT4_WORDS + 1 + groups * GROUP, 2 * (1 + panels), 3 * MOST_RANKED + panels


@Kernel
def prepare(task: Task, out: View, x: View, groups: int, centre: Floats, gain: Floats, common: Floats) -> None:
    """Centre, balance and round each row. The items are rows.

    After a row for `int4_tile` comes the part that all its logits share, and then room to work in.
    """
    for row in range(task[FIRST], task[LAST]):
        source, after = row_of(x, row), shift(row_of(out, row), groups * INT4_WORDS)
        balanced, shared = shift(after, 1), maths.ZERO
        for index in range(x[WIDTH]):
            balanced[index] = (source[index] - centre[index]) * gain[index]
            shared += (source[index] - centre[index]) * common[index]
        for index in range(x[WIDTH], groups * GROUP):
            balanced[index] = 0
        after[0] = shared
        for group in range(groups):
            own, prepared = shift(balanced, group * GROUP), shift(row_of(out, row), group * INT4_WORDS)
            prepared[INT4_SCALE] = step = (maths.largest_magnitude(own, GROUP) + _TINY) / _LARGEST_STEP
            total = 0
            for index in range(GROUP):
                int8s(prepared)[index] = bits_of(own[index] / step + maths.ROUNDER)
                total += int8s(prepared)[index]
            prepared[INT4_CORRECTION] = -MIDDLE * float32(total)
            prepared[INT4_MARGIN] = _MARGIN * float32(math.sqrt(maths.squared_distance(own, GROUP, maths.ZERO))) / step


@Kernel
def bound(task: Task, out: View, x: View, weights: int, panels: int, groups: int, offsets: Floats) -> None:
    """The items are panels."""
    matrix, fetch = (weights, panels, groups), (PLANE_PREFETCH_BYTES, INT4_PIECE)
    for panel in range(task[FIRST], task[LAST]):
        row = 0
        while row < task[ROW_COUNT]:
            rows, result = tile_rows(task[ROW_COUNT] - row, INT8_TILE), shift(row_of(out, row), panel * PANEL)
            int4_tile(result, out[STRIDE], row_of(x, row), x[STRIDE], rows, matrix, panel, fetch)
            row += rows
    first, count = task[FIRST] * PANEL, (task[LAST] - task[FIRST]) * PANEL
    for row in range(task[ROW_COUNT]):
        result, own_offsets = shift(row_of(out, row), first), shift(offsets, first)
        shared = row_of(x, row)[groups * INT4_WORDS]
        for index in range(count):
            result[index] += own_offsets[index] + shared


@helper
def _find_peaks(logits: Floats, width: int, peaks: Floats) -> None:
    whole, rest = divmod(width, PANEL)
    for panel in range(whole):
        peaks[panel] = panel_peak(shift(logits, panel * PANEL))
    if rest:
        peaks[whole] = maths.largest(shift(logits, whole * PANEL), rest)


@Kernel
def choose(task: Task, chosen: Chosen, logits: View, requests: Requests, scratch: View, second: int) -> None:
    """List the panels whose bounds reach the floor. The items are rows.

    The first time the floor comes from the bounds, and is a guess. The second time it comes from the logits that have
    been scored, so it is no higher than the true one.
    """
    width, panels = logits[WIDTH], (logits[WIDTH] + PANEL - 1) // PANEL
    for row in range(task[FIRST], task[LAST]):
        own, request, listed = row_of(logits, row), shift(requests, row * REQUEST_FIELDS), words(row_of(chosen, row))
        ids, values = words(row_of(scratch, row)), shift(row_of(scratch, row), 2 * MOST_RANKED)
        peaks, count, held = shift(values, MOST_RANKED), int(request[COUNT]), 0
        if second:
            for place in range(1, listed[0] + 1):
                start, peaks[listed[place]] = listed[place] * PANEL, -_INFINITY
                held = keep_best(own, start, min(start + PANEL, width), ids, values, held, count, -_INFINITY)
        else:
            _find_peaks(own, width, peaks)
            held = keep_best(peaks, 0, panels, ids, values, 0, count, -_INFINITY)
        floor = values[0] - request[REACH] if held else _INFINITY  # nothing is listed where the logits are NaN
        request[FLOOR] = floor = max(floor, values[count - 1]) if held == count else floor
        length = 0
        for panel in range(panels):
            if peaks[panel] >= floor:
                length += 1
                listed[length] = panel
        listed[0] = length


@Kernel
def rescore(task: Task, out: View, x: View, weights: int, panels: int, groups: int, chosen: Chosen) -> None:
    """The int8 product, for the chosen panels. Each prefetches the next."""
    for row in range(task[ROW_COUNT]):
        listed = words(row_of(chosen, row))
        first, end = 1 + listed[0] * task[FIRST] // SHARES, 1 + listed[0] * task[LAST] // SHARES
        for place in range(first, end):
            panel, following = listed[place], listed[min(place + 1, listed[0])]
            result, fetch = (
                shift(row_of(out, row), panel * PANEL),
                ((following - panel) * groups * INT8_PIECE, INT8_PIECE),
            )
            int8_tile(result, out[STRIDE], row_of(x, row), x[STRIDE], 1, (weights, panels, groups), panel, fetch)
