"""The largest logits, found in one pass."""

import math

from numpy import float32

from engines.backends.native.compiler import Floats, Kernel, Words, helper
from engines.backends.native.intrinsics import shift

MOST_RANKED = 256  # an insertion sort loses to NumPy past this
_BLOCK = 64
_INFINITY = float32(math.inf)


@helper
def keep_best(logits: Floats, first: int, end: int, ids: Words, values: Floats, held: int, count: int) -> int:
    """Sort a run of logits in among the best `count`, of which `held` are known. Returns how many then are."""
    for start in range(first, end, _BLOCK):
        block, size = shift(logits, start), min(_BLOCK, end - start)
        lowest, better = values[count - 1], held < count
        for index in range(size):
            better |= not block[index] <= lowest
        if not better:
            continue
        for index in range(size):
            if held == count and block[index] <= values[count - 1]:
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
def rank(logits: Floats, length: int, ids: Words, values: Floats, count: int) -> None:
    keep_best(logits, 0, length, ids, values, 0, count)
