"""Kernels that map each row on its own. The items are rows, and a float parameter arrives as its bits."""

import math

from numpy import float32

from engines.backends.native.compiler import Floats, Kernel, Words
from engines.backends.native.intrinsics import address_of, float_from, shift
from engines.backends.native.kernels import maths
from engines.backends.native.kernels.records import (
    FIRST,
    LAST,
    POSITION,
    TOKEN,
    WIDTH,
    Batch,
    Task,
    View,
    field,
    row_of,
)


@Kernel
def clamp(task: Task, out: View, x: View, lowest: int, highest: int) -> None:
    for row in range(task[FIRST], task[LAST]):
        result, source = row_of(out, row), row_of(x, row)
        for index in range(out[WIDTH]):
            result[index] = maths.limited(source[index], float_from(lowest), float_from(highest))


@Kernel
def normalize(task: Task, out: View, x: View, weight: Floats, size: int, epsilon: int, centre: int) -> None:
    for row in range(task[FIRST], task[LAST]):
        for start in range(0, out[WIDTH], size):
            result, source = shift(row_of(out, row), start), shift(row_of(x, row), start)
            mean = maths.total_of(source, size) / float32(size) if centre else maths.ZERO
            variance = maths.squared_distance(source, size, mean) / float32(size)
            scale = maths.ONE / float32(math.sqrt(variance + float_from(epsilon)))
            for index in range(size):
                result[index] = (source[index] - mean) * scale * weight[index]


@Kernel
def turns(
    task: Task, out: View, batch: Batch, frequencies: Floats, pairs: int, amplitude: int, pieces: int, block: int
) -> None:
    """For each piece of a row: its cosines, then its sines. All layers share them, so no table is needed."""
    for row in range(task[FIRST], task[LAST]):
        position = field(batch, row, POSITION)
        position = position % block if block else position
        for piece in range(pieces):
            result = shift(row_of(out, row), 2 * pairs * piece)
            for index in range(pairs):
                angle = float32(position * pieces + piece) * frequencies[index]
                result[index] = math.cos(angle) * float_from(amplitude)
                result[pairs + index] = math.sin(angle) * float_from(amplitude)


@Kernel
def rotate(task: Task, out: View, x: View, turned: View, pairs: int, pieces: int) -> None:
    for row in range(task[FIRST], task[LAST]):
        for head in range(out[WIDTH] // (2 * pairs)):
            result, source = shift(row_of(out, row), 2 * pairs * head), shift(row_of(x, row), 2 * pairs * head)
            turn = shift(row_of(turned, row), 2 * pairs * (head % pieces))
            for index in range(pairs):
                first, second, cos, sin = source[index], source[pairs + index], turn[index], turn[pairs + index]
                result[index] = first * cos - second * sin
                result[pairs + index] = first * sin + second * cos


@Kernel
def gather(task: Task, out: View, x: View, sources: Words) -> None:
    for row in range(task[FIRST], task[LAST]):
        result, source = row_of(out, row), row_of(x, sources[row])
        for index in range(out[WIDTH]):
            result[index] = source[index]


@Kernel
def tokens(task: Task, out: View, batch: Batch) -> None:
    for row in range(task[FIRST], task[LAST]):
        row_of(out, row)[0] = field(batch, row, TOKEN)


@Kernel
def table(task: Task, out: View, batch: Batch, chosen: View, rows: Floats, count: int) -> None:
    """By position, unless there is a `chosen`."""
    for row in range(task[FIRST], task[LAST]):
        if address_of(chosen):
            at = maths.index_below(row_of(chosen, row)[0], count)
        else:
            at = min(field(batch, row, POSITION), count - 1)
        result, source = row_of(out, row), shift(rows, at * out[WIDTH])
        for index in range(out[WIDTH]):
            result[index] = source[index]


@Kernel
def reduce(task: Task, out: View, x: View, size: int, inner: int, largest: int) -> None:
    for row in range(task[FIRST], task[LAST]):
        for start in range(0, out[WIDTH], inner):
            result, source = shift(row_of(out, row), start), shift(row_of(x, row), start * size)
            if inner == 1:
                result[0] = maths.largest(source, size) if largest else maths.total_of(source, size)
                continue
            for index in range(inner):
                result[index] = source[index]
            for line in range(1, size):
                more = shift(source, line * inner)
                for index in range(inner):
                    result[index] = max(result[index], more[index]) if largest else result[index] + more[index]


@Kernel
def pick(task: Task, out: View, x: View, columns: View) -> None:
    for row in range(task[FIRST], task[LAST]):
        result, source, places = row_of(out, row), row_of(x, row), row_of(columns, row)
        for index in range(out[WIDTH]):
            result[index] = source[maths.index_below(places[index], x[WIDTH])]
