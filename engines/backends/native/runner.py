"""Packs and records a network, then steps it. A step calls neither torch nor anything that gives up the GIL twice."""

import ctypes
import logging
import math
from array import array
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from engines.backends.native.kernels import ranking
from engines.backends.native.kernels.ranking import MOST_RANKED
from engines.backends.native.kernels.records import BATCH_FIELDS
from engines.backends.native.kernels.shortlist import COUNT, FLOOR, REACH, REQUEST_FIELDS
from engines.backends.native.memory import address
from engines.backends.native.packing import pack_all, panels
from engines.backends.native.program import float_bits
from engines.backends.native.shortlisting import HeadProduct, ShortlistRecorder
from engines.backends.native.state import NativeState
from engines.backends.native.team import team
from engines.layers import Matrix, Wiring, parts_of
from engines.runner import MAX_ROWS, Segment, Shortlist, rank

log = logging.getLogger(__name__)
_PANELS_FOR_EACH_RANK = 8  # a longer shortlist would score too much of the head
_SAMPLE_TOKENS, _SAMPLE_CHUNK = 40, 8  # in small chunks, so that few rows of the buffers become resident
_MOST_SCORED, _LEAST_BOUNDED = 0.25, 0.9995  # shares of the logits


class NativeRunner:
    def __init__(self, network: Wiring, precision: str, context_length: int) -> None:
        self._team, self._context_length = team(), context_length
        self._batch = array("q", bytes(8 * MAX_ROWS * BATCH_FIELDS))
        self._wanted = array("q", bytes(8 * MAX_ROWS))
        self._counts = array("q", [0, 0, 0])  # rows in the step; rows with shortlists; all rows that need logits
        batch, wanted, counts = (words.buffer_info()[0] for words in (self._batch, self._wanted, self._counts))

        packed = pack_all([part for part in parts_of(network) if isinstance(part, Matrix)], precision)
        sizes = context_length, network.vocab_size, 4 if precision == "float32" else 2, self._team.size
        recorder = ShortlistRecorder(packed, batch, counts, *sizes)
        hidden, head_start = network.hidden(recorder), recorder.program.mark()
        self._logits = recorder.head(network, recorder.gather(hidden, wanted, counts + 16), counts + 8).array
        self._program, self._layout = recorder.program, recorder.layout
        self._entry, self._head_entry = self._program.finish(), self._program.finish(head_start)
        self.rewinds = not self._layout.carry_bytes

        # A PYFUNCTYPE call keeps the GIL; getting it back could take longer than the ranking.
        self._rank = ctypes.PYFUNCTYPE(None, *[ctypes.c_int64] * 7)(ranking.rank.address)
        self._ranked = np.zeros(MOST_RANKED, np.int64), np.zeros(MOST_RANKED, np.float32), np.zeros(1, np.int64)
        self._ranked_addresses = [address(buffer) for buffer in self._ranked]

        self.rough_head, self.longest_shortlist = recorder.product and recorder.product.rough, 0
        if product := recorder.product:
            self._requests: Any = product.requests.data  # a memoryview is quicker than NumPy
            self.longest_shortlist = min(MOST_RANKED, panels(product.matrix) // _PANELS_FOR_EACH_RANK)
            if context_length < _SAMPLE_CHUNK or not self._fit_rough_head(product, network.vocab_size):
                log.info("Shortlists do not suit this model's head, so every token reads all of it")
                self.longest_shortlist = 0

    def new_state(self) -> NativeState:
        return NativeState(self._layout)

    def step(self, segments: Sequence[Segment]) -> np.ndarray:
        records: list[int] = []
        listed: list[int] = []
        whole: list[int] = []
        served: list[tuple[Shortlist, int, int]] = []
        rows = 0
        for state, ids, outputs, shortlist in segments:
            assert isinstance(state, NativeState)
            rows += len(ids)
            if rows > MAX_ROWS or state.length + len(ids) > self._context_length:
                raise ValueError("A step has too many rows, or runs past the context.")
            pages = state.page_table_address
            for position, token in enumerate(ids, state.length):
                records += token, position, pages, state.carry_address
            state.length += len(ids)
            if shortlist and shortlist.count <= self.longest_shortlist:
                served.append((shortlist, len(listed), outputs))
                for row in range(rows - outputs, rows):
                    at = len(listed) * REQUEST_FIELDS
                    self._requests[at + COUNT], self._requests[at + REACH] = shortlist.count, shortlist.reach
                    listed.append(row)
            else:
                whole += range(rows - outputs, rows)
        wanted = listed + whole
        self._batch[: len(records)] = array("q", records)
        self._wanted[: len(wanted)] = array("q", wanted)
        self._counts[0], self._counts[1], self._counts[2] = rows, len(listed), len(wanted)
        self._team.run(self._entry)
        for shortlist, first, outputs in served:
            shortlist.floors = self._requests[first * REQUEST_FIELDS + FLOOR :: REQUEST_FIELDS][:outputs].tolist()
            shortlist.exact = partial(self._exact_logits, listed[first:])
        if listed and whole and whole[0] < listed[-1]:
            return self._logits[np.argsort(wanted)]
        return self._logits[: len(wanted)]

    def rank(self, logits: np.ndarray, count: int, floor: float = -math.inf) -> np.ndarray:
        if count > MOST_RANKED:
            return rank(logits, count, floor)
        start = ctypes.addressof(ctypes.c_char.from_buffer(logits.data))  # `address` takes as long as the ranking
        self._rank(start, len(logits), *self._ranked_addresses, count, float_bits(floor))
        ids, _, found = self._ranked
        return ids[: found.item()].copy()

    def _exact_logits(self, rows: list[int], output: int) -> np.ndarray:
        """Run the whole head on one row of the last step, and leave that step's logits as they are."""
        kept = self._logits[0].copy()
        self._wanted[0], self._counts[1], self._counts[2] = rows[output], 0, 1
        self._team.run(self._head_entry)
        exact, self._logits[0] = self._logits[0].copy(), kept
        return exact

    def _fit_rough_head(self, product: HeadProduct, vocab_size: int) -> bool:
        """Returns whether shortlists are right and short. They are not if, say, a softmax follows the product."""
        tokens = np.random.default_rng(0).integers(vocab_size, size=_SAMPLE_TOKENS + _SAMPLE_CHUNK)
        probe, sample = (ids[: self._context_length].tolist() for ids in np.split(tokens, [_SAMPLE_CHUNK]))

        def run(state: NativeState, ids: list[int], shortlist: Shortlist | None = None) -> np.ndarray:
            state.reserve(state.length + len(ids))
            return self.step([Segment(state, ids, len(ids), shortlist)])

        state, inputs = self.new_state(), []
        for start in range(0, len(sample), _SAMPLE_CHUNK):
            inputs.append(product.x.array[: len(run(state, sample[start : start + _SAMPLE_CHUNK]))].copy())
        product.rough.fit(np.concatenate(inputs)[1:])  # a text's first position is like no other

        shortlist = Shortlist(10, math.inf)
        exact, bounds = run(self.new_state(), probe).copy(), run(self.new_state(), probe, shortlist)
        scored, floors = bounds == exact, np.array(shortlist.floors)[:, None]
        is_right = scored[(bounds >= floors) | (exact >= floors)].all() and (bounds >= exact).mean() >= _LEAST_BOUNDED
        return bool(is_right and (scored & np.isfinite(exact)).mean() <= _MOST_SCORED)
