"""The small records of 64-bit words that kernels are given, and how to read them."""

from engines.backends.native.compiler import Floats, Words, helper
from engines.backends.native.intrinsics import floats, shift, words

#: One thread's share of an operation.
Task = Words
FIRST, LAST, ROW_COUNT, THREAD = range(4)

#: Float32 activations. The stride is in floats, and 0 for a constant that serves every row.
View = Words
ADDRESS, STRIDE, WIDTH = range(3)

#: A step's inputs, a record for each row. PAGES points at the addresses of its sequence's history pages.
Batch = Words
TOKEN, POSITION, PAGES, CARRY = range(4)
BATCH_FIELDS = 4

#: Positions in a page. A page holds the history of every layer, each at its own offset.
PAGE = 64


@helper
def row_of(view: View, row: int) -> Floats:
    return shift(floats(view[ADDRESS]), row * view[STRIDE])


@helper
def field(batch: Batch, row: int, name: int) -> int:
    return batch[row * BATCH_FIELDS + name]


@helper
def page_of(batch: Batch, row: int, page: int) -> int:
    return words(field(batch, row, PAGES))[page]
