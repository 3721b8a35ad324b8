"""Packs and records a network, then steps it. A step calls neither torch nor anything that gives up the GIL twice."""

import ctypes
from array import array
from collections.abc import Sequence
from typing import cast

import numpy as np

from engines.backends.native.kernels import ranking
from engines.backends.native.kernels.records import BATCH_FIELDS
from engines.backends.native.memory import address
from engines.backends.native.packing import pack_all
from engines.backends.native.recorder import Recorder
from engines.backends.native.state import NativeState
from engines.backends.native.team import team
from engines.layers import Matrix, Wiring, parts_of
from engines.runner import MAX_ROWS, Segment, rank

_MOST_RANKED = 256  # an insertion sort loses to NumPy past this


class NativeRunner:
    def __init__(self, network: Wiring, precision: str, context_length: int) -> None:
        self._team, self._context_length = team(), context_length
        self._batch = array("q", bytes(8 * MAX_ROWS * BATCH_FIELDS))
        self._wanted = array("q", bytes(8 * MAX_ROWS))
        self._counts = array("q", [0, 0])  # rows in the step; rows that need logits
        batch, wanted, counts = (words.buffer_info()[0] for words in (self._batch, self._wanted, self._counts))

        packed = pack_all([part for part in parts_of(network) if isinstance(part, Matrix)], precision)
        cache_bytes = 4 if precision == "float32" else 2
        recorder = Recorder(packed, batch, counts, context_length, network.vocab_size, cache_bytes, self._team.size)
        logits = network.logits(recorder, recorder.gather(network.hidden(recorder), wanted, counts + 8))
        self._program, self._layout = recorder.program, recorder.layout
        self._entry = self._program.finish()
        self._logits = logits.buffer.array.reshape(MAX_ROWS, -1)[:, : logits.width]
        self.rewinds = not self._layout.carry_bytes

        # A PYFUNCTYPE call keeps the GIL; getting it back could take longer than the ranking.
        self._rank = ctypes.PYFUNCTYPE(None, *[ctypes.c_int64] * 5)(ranking.rank.address)
        self._ranked = np.zeros(_MOST_RANKED, np.int64), np.zeros(_MOST_RANKED, np.float32)
        self._ranked_addresses = [address(buffer) for buffer in self._ranked]

    def new_state(self) -> NativeState:
        return NativeState(self._layout)

    def step(self, segments: Sequence[Segment]) -> np.ndarray:
        records: list[int] = []
        wanted: list[int] = []
        rows = 0
        for segment in segments:
            state, count = cast(NativeState, segment.state), len(segment.ids)
            if rows + count > MAX_ROWS or state.length + count > self._context_length:
                raise ValueError("A step has too many rows, or runs past the context.")
            pages = state.page_table_address
            for position, token in enumerate(segment.ids, state.length):
                records += token, position, pages, state.carry_address
            state.length += count
            rows += count
            wanted += range(rows - segment.outputs, rows)
        self._batch[: len(records)] = array("q", records)
        self._wanted[: len(wanted)] = array("q", wanted)
        self._counts[0], self._counts[1] = rows, len(wanted)
        self._team.run(self._entry)
        return self._logits[: len(wanted)]

    def rank(self, logits: np.ndarray, count: int) -> np.ndarray:
        if count > _MOST_RANKED:
            return rank(logits, count)
        self._rank(address(logits), len(logits), *self._ranked_addresses, count)
        return self._ranked[0][:count].copy()
