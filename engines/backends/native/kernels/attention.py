"""Attention over paged keys and values. An entry is a position, or one sub-token of it.

In a page, each head has its keys as [entries / PANEL][head_dim][PANEL], then its values as
[head_dim / PANEL][entries][PANEL]. Both are then panels, and the matrix tiles serve here too.

An odd number of key heads cannot be shared evenly between threads. Deep in a text, the earlier and the later half of a
query's entries are then attended to apart, and merged.
"""

from numpy import float32

from engines.backends.native.compiler import Floats, Kernel, Words, helper
from engines.backends.native.intrinsics import float_from, floats, shift, uint16s
from engines.backends.native.kernels import maths
from engines.backends.native.kernels.records import (
    FIRST,
    LAST,
    PAGE,
    PAGES,
    POSITION,
    ROW_COUNT,
    THREAD,
    WIDTH,
    Batch,
    Task,
    View,
    field,
    page_of,
    row_of,
)
from engines.backends.native.target import FLOAT_TILE, PANEL
from engines.backends.native.tiles import float16_tile, float32_tile

#: Where and how one layer's keys and values lie in a page, and how they are scored. SCALE and CAP are floats' bits.
Cache = Words
OFFSET, HEADS, HEAD_DIM, PIECES, BLOCK, ITEM_BYTES, WINDOW, SCALE, CAP, BIAS, DISTANCES, HALVED = range(12)

#: A key head, a part of the entries, and how many query heads read that key head.
Share = tuple[int, int, int]
_EARLY, _LATE, _WHOLE = range(3)
HALVED_FROM = 512  # the position from which the halves save more than they cost
_LOWEST = float32(-3e38)


def cache_bytes(heads: int, head_dim: int, pieces: int, item_bytes: int) -> int:
    return heads * PAGE * pieces * (head_dim + -(-head_dim // PANEL) * PANEL) * item_bytes


def scratch_floats(head_dim: int, entries: int) -> int:
    """What one thread needs: queries, results and scores for a tile, each rounded up to whole panels."""
    return FLOAT_TILE * (2 * head_dim + entries + 4 * PANEL)


@helper
def _padded(count: int) -> int:
    return (count + PANEL - 1) // PANEL * PANEL


@helper
def _keys_in(cache: Cache, page: int, head: int) -> int:
    head_items = PAGE * cache[PIECES] * (cache[HEAD_DIM] + _padded(cache[HEAD_DIM]))
    return page + cache[OFFSET] + head * head_items * cache[ITEM_BYTES]


@helper
def _values_in(cache: Cache, page: int, head: int) -> int:
    return _keys_in(cache, page, head) + PAGE * cache[PIECES] * cache[HEAD_DIM] * cache[ITEM_BYTES]


@helper
def _put(address: int, index: int, value: float32, item_bytes: int) -> None:
    if item_bytes == 4:
        floats(address)[index] = value
    else:
        uint16s(address)[index] = maths.half_bits(value)


@Kernel
def remember(task: Task, keys: View, values: View, batch: Batch, cache: Cache) -> None:
    """The items are rows."""
    heads, head_dim, pieces, item_bytes = cache[HEADS], cache[HEAD_DIM], cache[PIECES], cache[ITEM_BYTES]
    for row in range(task[FIRST], task[LAST]):
        page, slot = divmod(field(batch, row, POSITION), PAGE)
        for column in range(pieces * heads):
            entry, head = slot * pieces + column // heads, column % heads
            key, value = shift(row_of(keys, row), column * head_dim), shift(row_of(values, row), column * head_dim)
            address = _keys_in(cache, page_of(batch, row, page), head)
            for index in range(head_dim):
                _put(address, (entry // PANEL * head_dim + index) * PANEL + entry % PANEL, key[index], item_bytes)
            address = _values_in(cache, page_of(batch, row, page), head)
            for index in range(head_dim):
                _put(
                    address, (index // PANEL * PAGE * pieces + entry) * PANEL + index % PANEL, value[index], item_bytes
                )


@helper
def _tile(
    cache: Cache,
    out: Floats,
    out_stride: int,
    x: Floats,
    x_stride: int,
    rows: int,
    panel: int,
    depth: int,
    add: bool,
    ahead: int,
) -> None:
    if cache[ITEM_BYTES] == 4:
        float32_tile(out, out_stride, x, x_stride, rows, panel, depth, add, ahead)
    else:
        float16_tile(out, out_stride, x, x_stride, rows, panel, depth, add, ahead)


@helper
def _locate(cache: Cache, batch: Batch, share: Share, query: int) -> tuple[int, int, int, int, int]:
    """Number a key head's queries by row, piece and member.

    Returns one's row, its column, the range of entries that it sees in this share, and its own entry.
    """
    head, part, group = share
    token, member = divmod(query, group)
    row, piece = divmod(token, cache[PIECES])
    position = field(batch, row, POSITION)
    start = position - position % cache[BLOCK] if cache[BLOCK] else 0
    if cache[WINDOW]:
        start = max(start, position + 1 - cache[WINDOW])
    column = ((piece * cache[HEADS] + head) * group + member) * cache[HEAD_DIM]
    first, own = start * cache[PIECES], position * cache[PIECES] + piece
    middle = max(first + 1, min((first + own + PAGE) // (2 * PAGE) * PAGE, own))  # between pages, if it can be
    return row, column, min(middle, own) if part == _LATE else first, middle if part == _EARLY else own + 1, own


@helper
def _adjust(cache: Cache, scores: Floats, count: int, query_head: int, furthest: int) -> None:
    """Cap and bias one query's scores, of which the first is that far back."""
    cap = float_from(cache[CAP])
    if cap:
        for index in range(count):
            scores[index] = cap * maths.tanh(scores[index] / cap)
    if cache[BIAS]:
        bias = shift(floats(cache[BIAS]), query_head * cache[DISTANCES])
        for index in range(count):
            scores[index] += bias[min(furthest - index, cache[DISTANCES] - 1)]


@helper
def _attend_tile(
    out: View, x: View, batch: Batch, cache: Cache, scratch: Floats, share: Share, first: int, count: int
) -> None:
    """A few queries of one sequence. An entry that one must not see gets weight 0, which changes no sum."""
    head_dim, page_entries, item_bytes = cache[HEAD_DIM], PAGE * cache[PIECES], cache[ITEM_BYTES]
    (head, part, _), (row, _, start, _, _) = share, _locate(cache, batch, share, first)
    end = _locate(cache, batch, share, first + count - 1)[3]
    width, stride = _padded(head_dim), _padded(end) + PANEL
    queries, results, scores = scratch, shift(scratch, FLOAT_TILE * width), shift(scratch, 2 * FLOAT_TILE * width)

    scale = float_from(cache[SCALE])
    for query in range(count):
        own_row, column = _locate(cache, batch, share, first + query)[:2]
        source = shift(row_of(x, own_row), column)
        for index in range(head_dim):
            queries[query * width + index] = source[index] * scale

    # Pages lie anywhere in memory, so while one is read, the same place in the next is prefetched.
    first_page, last_page = start // page_entries, (end - 1) // page_entries
    for page in range(first_page, last_page + 1):
        base, keys = page * page_entries, _keys_in(cache, page_of(batch, row, page), head)
        if page < last_page:
            ahead = page_of(batch, row, page + 1) - page_of(batch, row, page)
        else:
            ahead = _values_in(cache, page_of(batch, row, first_page), head) - keys
        for entry in range(max(start - base, 0) // PANEL * PANEL, min(end - base, page_entries), PANEL):
            panel = keys + entry * head_dim * item_bytes
            _tile(cache, shift(scores, base + entry), stride, queries, width, count, panel, head_dim, False, ahead)

    for query in range(count):
        own_row, column, seen_from, seen_to, own = _locate(cache, batch, share, first + query)
        weights = shift(scores, query * stride)
        seen, length = shift(weights, seen_from), seen_to - seen_from
        _adjust(cache, seen, length, column // head_dim, own - seen_from)
        best = max(maths.largest(seen, length), _LOWEST)  # a bias may mask a whole half
        for index in range(length):
            seen[index] = maths.exp(seen[index] - best)
        if part != _WHOLE:
            totals = shift(row_of(out, own_row), 2 * x[WIDTH] + 4 * (column // head_dim) + 2 * part)
            totals[0], totals[1] = best, maths.total_of(seen, length)
        for index in range(start, seen_from):
            weights[index] = 0
        for index in range(seen_to, end):
            weights[index] = 0

    for page in range(first_page, last_page + 1):
        base, values = page * page_entries, _values_in(cache, page_of(batch, row, page), head)
        ahead = page_of(batch, row, min(page + 1, last_page)) - page_of(batch, row, page)
        entry = max(start - base, 0)
        depth, weights = min(end - base, page_entries) - entry, shift(scores, base + entry)
        for column in range(0, width, PANEL):
            panel = values + (column * page_entries + entry * PANEL) * item_bytes
            _tile(cache, shift(results, column), width, weights, stride, count, panel, depth, base > start, ahead)

    for query in range(count):
        own_row, column, seen_from, seen_to, _ = _locate(cache, batch, share, first + query)
        result, factor = shift(row_of(out, own_row), (part == _LATE) * x[WIDTH] + column), maths.ONE
        if part == _WHOLE:
            factor /= maths.total_of(shift(scores, query * stride + seen_from), seen_to - seen_from)
        for index in range(head_dim):
            result[index] = results[query * width + index] * factor


@helper
def _joins(batch: Batch, row: int) -> bool:
    """Whether a row may share tiles with the one before it."""
    return field(batch, row, PAGES) == field(batch, row - 1, PAGES) and field(batch, row, POSITION) != HALVED_FROM


@Kernel
def attend(task: Task, out: View, queries: View, batch: Batch, cache: Cache, scratch: View) -> None:
    """The items are each row of the first key head, or of its early half, then of the next, and so on.

    A halved row of `out` is each half's weighted sums, and then each query head's highest score and total for each.
    """
    rows, item = task[ROW_COUNT], task[FIRST]
    per_row = queries[WIDTH] // (cache[HEADS] * cache[HEAD_DIM])
    own_scratch, group = row_of(scratch, task[THREAD]), per_row // cache[PIECES]
    while item < task[LAST]:
        number, row = divmod(item, rows)
        end, limit = row + 1, min(rows, row + task[LAST] - item)
        while end < limit and _joins(batch, end):
            end += 1
        head, part = divmod(number, 1 + cache[HALVED])
        is_halved = cache[HALVED] and field(batch, row, POSITION) >= HALVED_FROM
        if is_halved or part == _EARLY:
            share = head, part if is_halved else _WHOLE, group
            for first in range(row * per_row, end * per_row, FLOAT_TILE):
                count = min(FLOAT_TILE, end * per_row - first)
                _attend_tile(out, queries, batch, cache, own_scratch, share, first, count)
        item += end - row


@Kernel
def merge_halves(task: Task, out: View, batch: Batch, head_dim: int) -> None:
    """In place; the items are rows. A query with one entry has it in both halves, which leaves its mean as it is."""
    width = out[WIDTH]
    for row in range(task[FIRST], task[LAST]):
        for head in range(width // head_dim if field(batch, row, POSITION) >= HALVED_FROM else 0):
            early = shift(row_of(out, row), head * head_dim)
            late, totals = shift(early, width), shift(row_of(out, row), 2 * width + 4 * head)
            best = max(totals[0], totals[2])
            early_weight, late_weight = maths.exp(totals[0] - best), maths.exp(totals[2] - best)
            factor = maths.ONE / (early_weight * totals[1] + late_weight * totals[3])
            for index in range(head_dim):
                early[index] = (early_weight * early[index] + late_weight * late[index]) * factor
