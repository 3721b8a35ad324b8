"""The largest logits, found in one pass."""

import math

from numpy import float32

from engines.backends.native.compiler import Floats, Kernel, Words
from engines.backends.native.intrinsics import shift

_BLOCK = 64
_INFINITY = float32(math.inf)


@Kernel
def rank(logits: Floats, length: int, ids: Words, values: Floats, count: int) -> None:
    """An insertion sort of the best `count`, which passes over any block that holds nothing better."""
    held = 0
    for start in range(0, length, _BLOCK):
        block, size = shift(logits, start), min(_BLOCK, length - start)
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
