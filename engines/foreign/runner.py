"""Runs a foreign model under the scheduler, so that it shares the sampler and the text stream."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from engines.foreign.model import ForeignModel
from engines.runner import Segment, rank


@dataclass
class ForeignState:
    ids: list[int] = field(default_factory=list)
    length: int = 0
    cache: Any = None  # the model's own, which has seen `cached` of the ids
    cached: int = 0

    @property
    def nbytes(self) -> int:
        return 8 * self.length

    def reserve(self, length: int) -> None: ...

    def fork(self, length: int) -> "ForeignState":
        """Without the cache, which only the model could copy or cut."""
        return ForeignState(self.ids[:length], length)


class ForeignRunner:
    """Without a sound cache, each token takes a fresh pass over all the ids."""

    rewinds = True
    rank = staticmethod(rank)

    def __init__(self, model: ForeignModel) -> None:
        self.model = model

    def new_state(self) -> ForeignState:
        return ForeignState()

    def step(self, segments: Sequence[Segment]) -> np.ndarray:
        rows = [np.empty((0, self.model.vocab_size), np.float32)]
        for segment in segments:
            state = cast(ForeignState, segment.state)
            state.ids += segment.ids
            state.length = len(state.ids)
            if segment.outputs:
                rows.append(self._logits(state, segment.outputs))
        return np.concatenate(rows)

    def _logits(self, state: ForeignState, outputs: int) -> np.ndarray:
        model = self.model
        was_checked = state.cached in (0, state.length - 1)  # a whole prompt, or one more token
        if model.step and not model.cache_fault and outputs == 1 and was_checked:
            logits, state.cache = model.advance(state.ids[state.cached :], state.cache)
            state.cached = state.length
            return logits[None]
        return model.forward([state.ids], outputs)[0]
