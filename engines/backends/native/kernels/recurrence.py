"""A recurrence runs in waves: the first row of every sequence in the step, then the second, and so on."""

from engines.backends.native.compiler import Kernel, Words
from engines.backends.native.intrinsics import floats
from engines.backends.native.kernels.records import (
    CARRY,
    FIRST,
    LAST,
    ROW_COUNT,
    WIDTH,
    Batch,
    Task,
    View,
    field,
    row_of,
)


@Kernel
def first_wave(task: Task, batch: Batch, wave: Words, count: Words) -> None:
    """List the wave's rows, and count them. It is one item."""
    count[0] = 0
    for row in range(task[ROW_COUNT]):
        if row == 0 or field(batch, row, CARRY) != field(batch, row - 1, CARRY):
            wave[count[0]] = row
            count[0] += 1


@Kernel
def next_wave(task: Task, batch: Batch, wave: Words, count: Words) -> None:
    before, count[0] = count[0], 0
    for place in range(before):
        row = wave[place] + 1
        if row < task[ROW_COUNT] and field(batch, row, CARRY) == field(batch, row - 1, CARRY):
            wave[count[0]] = row
            count[0] += 1


@Kernel
def exchange(task: Task, state: View, batch: Batch, wave: Words, offset: int, store: int) -> None:
    """Load or store a carry. The items are the wave's rows."""
    for row in range(task[FIRST], task[LAST]):
        own, kept = row_of(state, row), floats(field(batch, wave[row], CARRY) + offset)
        target, source = (kept, own) if store else (own, kept)
        for index in range(state[WIDTH]):
            target[index] = source[index]


@Kernel
def scatter(task: Task, out: View, x: View, wave: Words) -> None:
    for row in range(task[FIRST], task[LAST]):
        result, source = row_of(out, wave[row]), row_of(x, row)
        for index in range(out[WIDTH]):
            result[index] = source[index]
