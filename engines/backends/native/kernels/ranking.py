"""The largest logits, found in one pass."""

import math

from numpy import float32

from engines.backends.native.compiler import Floats, Kernel, Words, helper
from engines.backends.native.intrinsics import float_from, shift

MOST_RANKED = 256  # an insertion sort loses to NumPy past this
_BLOCK = 64
_INFINITY, _NAN = float32(math.inf), float32(math.nan)


@helper
def keep_best(
    logits: Floats, first: int, end: int, ids: Words, values: Floats, held: int, count: int, floor: float32
) -> int:
    """Sort a run's logits from `floor` up in among the best `count`, of which `held` are known. Returns how many are.

    It is an insertion sort, which passes over any block that holds nothing better.
    """
    for start in range(first, end, _BLOCK):
        block, size = shift(logits, start), min(_BLOCK, end - start)
        lowest, better = values[count - 1] if held == count else _NAN, False
        for index in range(size):
            better |= not ((block[index] <= lowest) | (block[index] < floor))
        if not better:
            continue
        for index in range(size):
            if block[index] <= lowest or block[index] < floor:
                continue
            value = _INFINITY if math.isnan(block[index]) else block[index]
            if held < count or value > values[count - 1]:
                held = min(held + 1, count)
                place = held - 1
                while place and values[place - 1] < value:
                    values[place], ids[place] = values[place - 1], ids[place - 1]
                    place -= 1
                values[place], ids[place] = value, start + index
    return held


@Kernel
def rank(logits: Floats, length: int, ids: Words, values: Floats, found: Words, count: int, floor: int) -> None:
    found[0] = keep_best(logits, 0, length, ids, values, 0, count, float_from(floor))
