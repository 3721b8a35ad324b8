"""Sequence mixers other than attention. Those with a Carry take strips of columns as items, and rows in order."""

from engines.backends.native.compiler import Floats, Kernel, helper
from engines.backends.native.intrinsics import floats, shift
from engines.backends.native.kernels import maths
from engines.backends.native.kernels.records import (
    CARRY,
    FIRST,
    LAST,
    PAGE,
    POSITION,
    ROW_COUNT,
    WIDTH,
    Batch,
    Task,
    View,
    field,
    page_of,
    row_of,
)

STRIP = 256


@helper
def _history_at(batch: Batch, row: int, offset: int, position: int, width: int) -> Floats:
    return shift(floats(page_of(batch, row, position // PAGE) + offset), position % PAGE * width)


@Kernel
def remember(task: Task, x: View, batch: Batch, offset: int) -> None:
    """The items are rows."""
    for row in range(task[FIRST], task[LAST]):
        source, kept = row_of(x, row), _history_at(batch, row, offset, field(batch, row, POSITION), x[WIDTH])
        for index in range(x[WIDTH]):
            kept[index] = source[index]


@Kernel
def mix_history(
    task: Task, out: View, batch: Batch, offset: int, taps: Floats, mixing: Floats, gain: Floats, heads: int, side: int
) -> None:
    """The items are rows."""
    width, head_width = out[WIDTH], out[WIDTH] // heads
    for row in range(task[FIRST], task[LAST]):
        result, position = row_of(out, row), field(batch, row, POSITION)
        for index in range(width):
            result[index] = 0
        for earlier in range(position + 1):
            past, tap = _history_at(batch, row, offset, earlier, width), shift(taps, (position - earlier) * width)
            for head in range(heads):
                weight = mixing[(head * side + position) * side + earlier]
                for index in range(head * head_width, (head + 1) * head_width):
                    result[index] += (tap[index] + gain[index] * weight) * past[index]


@Kernel
def convolve(task: Task, out: View, x: View, batch: Batch, offset: int, taps: Floats, length: int) -> None:
    """The carry is a ring: the input at position t lies in row t mod length."""
    width = out[WIDTH]
    for strip in range(task[FIRST], task[LAST]):
        columns = range(strip * STRIP, min(width, (strip + 1) * STRIP))
        for row in range(task[ROW_COUNT]):
            result, source = row_of(out, row), row_of(x, row)
            ring, position = floats(field(batch, row, CARRY) + offset), field(batch, row, POSITION)
            for index in columns:
                result[index] = taps[index] * source[index]
            for lag in range(1, length + 1):
                past, tap = shift(ring, (position - lag) % length * width), shift(taps, lag * width)
                for index in columns:
                    result[index] += tap[index] * past[index]
            if length:
                newest = shift(ring, position % length * width)
                for index in columns:
                    newest[index] = source[index]


@Kernel
def scan(
    task: Task, out: View, x: View, step: View, write: View, read: View, batch: Batch, offset: int, decay: Floats
) -> None:
    width = out[WIDTH]
    for strip in range(task[FIRST], task[LAST]):
        columns = range(strip * STRIP, min(width, (strip + 1) * STRIP))
        for row in range(task[ROW_COUNT]):
            result, source, steps = row_of(out, row), row_of(x, row), row_of(step, row)
            for index in columns:
                result[index] = 0
            for level in range(write[WIDTH]):
                hidden = shift(floats(field(batch, row, CARRY) + offset), level * width)
                rates, written, weight = (
                    shift(decay, level * width),
                    row_of(write, row)[level],
                    row_of(read, row)[level],
                )
                for index in columns:
                    kept = maths.exp(steps[index] * rates[index]) * hidden[index]
                    hidden[index] = value = kept + steps[index] * source[index] * written
                    result[index] += weight * value
