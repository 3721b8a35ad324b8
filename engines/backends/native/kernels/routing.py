"""Sends rows to experts, and adds up what comes back."""

import ctypes

import torch

from engines.backends.native.compiler import Floats, Kernel, Words, helper
from engines.backends.native.intrinsics import address_of, bits_of, call, shift
from engines.backends.native.kernels import maths
from engines.backends.native.kernels.records import FIRST, LAST, ROW_COUNT, WIDTH, Task, View, row_of


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
def settle_tie(scores: int, experts: int, choices: int, chosen: int) -> None:
    """Clamped scores can tie exactly. Models were trained with `torch.topk`'s choice, which follows no simple rule."""
    values = torch.tensor((ctypes.c_float * experts).from_address(scores)[:])
    (ctypes.c_int64 * chosen).from_address(choices)[:] = values.softmax(0).topk(chosen).indices.tolist()


@helper
def _choose(scores: Floats, experts: int, choices: Words, chosen: int, on_tie: int) -> None:
    for place in range(chosen):
        choices[place] = place  # stands if the scores are NaN
    tied = False
    for expert in range(experts):
        above = level = earlier = 0
        for other in range(experts):
            above += scores[other] > scores[expert]
            level += scores[other] == scores[expert]
            earlier += scores[other] == scores[expert] and other < expert
        tied |= above < chosen < above + level
        if level and above + earlier < chosen:
            choices[above + earlier] = expert
    if tied:
        call(on_tie, (address_of(scores), experts, address_of(choices), chosen))


@Kernel
def route(
    task: Task,
    out: View,
    scores: View,
    counts: Words,
    rows: Words,
    weights: View,
    choices: Words,
    chosen: int,
    tie: int,
) -> None:
    """List each expert's rows and their weights, and clear `out`. It is one item."""
    experts, capacity = scores[WIDTH], weights[WIDTH]
    for expert in range(experts):
        counts[expert] = 0
    for row in range(task[ROW_COUNT]):
        own, result = row_of(scores, row), row_of(out, row)
        for index in range(out[WIDTH]):
            result[index] = 0
        _choose(own, experts, choices, chosen, tie)
        best, total = own[choices[0]], maths.ZERO * maths.total_of(own, experts)  # any NaN score spoils the row
        for place in range(chosen):
            total += maths.exp(own[choices[place]] - best)
        for place in range(chosen):
            expert = choices[place]
            if counts[expert] <= row:  # only NaN can name an expert twice
                shift(rows, expert * capacity)[counts[expert]] = row
                row_of(weights, expert)[counts[expert]] = maths.exp(own[expert] - best) / total
                counts[expert] += 1


@Kernel
def scatter_add(task: Task, out: View, x: View, targets: Words, weights: Floats) -> None:
    """The items are the rows of `x`."""
    for row in range(task[FIRST], task[LAST]):
        result, source, weight = row_of(out, targets[row]), row_of(x, row), weights[row]
        for index in range(out[WIDTH]):
            result[index] += weight * source[index]


@Kernel
def top(task: Task, out: View, x: View, size: int, count: int) -> None:
    """The items are rows. Ties go to the lower place, and NaN sorts by its bits, so every place is a valid one."""
    for row in range(task[FIRST], task[LAST]):
        for group in range(x[WIDTH] // size):
            scores, places = shift(row_of(x, row), group * size), shift(row_of(out, row), group * count)
            ceiling = 1 << 62
            for rank in range(count):
                best = -(1 << 62)
                for place in range(size):
                    key = maths.ordered_bits(bits_of(scores[place])) * size + size - 1 - place
                    best = key if best < key < ceiling else best
                places[rank], ceiling = size - 1 - best % size, best


@Kernel
def sort_rows(task: Task, choice: View, choices: int, order: Words, places: Words, ends: Words) -> None:
    """Order the rows by their choice, noting where each row went and where each choice ends. It is one item."""
    filled = 0
    for chosen in range(choices):
        for row in range(task[ROW_COUNT]):
            if maths.index_below(row_of(choice, row)[0], choices) == chosen:
                order[filled], places[row] = row, filled
                filled += 1
        ends[chosen] = filled
