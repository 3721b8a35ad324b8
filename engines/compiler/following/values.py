"""Turns the items of a step into values: rows that are computed once for each position."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from engines.compiler.following.codes import MOST_SOURCES, NO_TIME, code, has_scores, time_of
from engines.compiler.following.sketch import Formula, Slot, Value
from engines.compiler.following.track import Track
from engines.compiler.recording.tape import Step
from engines.compiler.refusal import Refusal

MIXES_POSITIONS = "it mixes positions in a way that no cache can serve"
ODD_SCORES = "it does something to attention scores that the compiler does not know"


class Unusable(Exception):
    """A step cannot be followed. That matters only if the logits need its result."""


class Values:
    def __init__(self, length: int) -> None:
        self.length = length
        self.sources: list[Any] = [None]  # by the number in a code
        self.tracks: dict[Value, list[Track]] = {}
        self.step: Step
        self.index = 0  # of `step`
        self._open: defaultdict[object, list[int]] = defaultdict(list)

    def number(self, source: Value | Slot | Formula) -> int:
        if len(self.sources) == MOST_SOURCES:
            raise Refusal("it takes too many operations", self.step.where)
        self.sources.append(source)
        return len(self.sources) - 1

    def new(self, kind: str, detail: Any, width: int, first: int, last: int) -> int:
        return self.number(Value(kind, detail, width, self.step.where, self.index, first, last))

    def rows(
        self, kind: str, detail: Any, operands: Sequence[np.ndarray], outputs: int, times: np.ndarray | None = None
    ) -> np.ndarray:
        """An item has a row of each operand, and gives `outputs` numbers. It belongs to the last position it reads."""
        if any(map(has_scores, operands)):
            raise Unusable(ODD_SCORES)
        shape = np.broadcast_shapes(*(x.shape[:-1] for x in operands))
        if times is None:
            times = self.evened(np.broadcast_to(reduce(np.maximum, (time_of(x).max(-1) for x in operands)), shape))
        flat = [np.broadcast_to(x, (*shape, x.shape[-1])).reshape(-1, x.shape[-1]) for x in operands]
        result = np.empty((len(flat[0]), outputs), np.int64)
        for items, first, count in by_position(times):
            rows = [x[items].reshape(count, -1) for x in flat]
            width = rows[0].size // flat[0].shape[1] // count * outputs
            number = self._value(kind, detail, width, first, rows)
            result[items] = code(number, np.arange(first, first + count)[:, None], np.arange(width)).reshape(
                -1, outputs
            )
        return result.reshape(*shape, outputs)

    def evened(self, times: np.ndarray) -> np.ndarray:
        """Positions for the items such that each has as many. An item may wait for its neighbours to get there."""
        counts = _counts(times)
        if (present := np.count_nonzero(counts[1:])) <= self.length // 3:  # one turn of a loop
            return np.broadcast_to(times.max(), times.shape)
        best = times if _is_even(counts) else None
        if best is None or counts[0]:
            axes = [axis for axis in reversed(range(times.ndim)) if times.shape[axis] > 1]
            for along in (*((axis,) for axis in axes), *(tuple(set(axes) - {axis}) for axis in axes)):
                later = np.broadcast_to(times.max(along, keepdims=True), times.shape)
                if _is_even(counts := _counts(later)) and np.count_nonzero(counts[1:]) >= present:
                    best = later if best is None or not counts[0] else best
        if best is None:
            raise Unusable(MIXES_POSITIONS)
        return best

    def _value(self, kind: str, detail: Any, width: int, first: int, rows: Sequence[np.ndarray]) -> int:
        """A loop over time comes back to a site, and goes on with the value that it began there."""
        waiting = self._open[self.step.site, kind, detail, width, first]
        if waiting and first > 0:
            number, fresh = waiting.pop(0), 0
        else:
            number, fresh = self.new(kind, detail, width, first, first), 1
            self.tracks[self.sources[number]] = [Track(x[0]) for x in rows]
        value = self.sources[number]
        value.last = first + len(rows[0]) - 1
        for track, x in zip(self.tracks[value], rows, strict=True):
            track.extend(x[fresh:])
        self._open[self.step.site, kind, detail, width, value.last + 1].append(number)
        return number


def by_position(times: np.ndarray) -> Iterator[tuple[np.ndarray | slice, int, int]]:
    """The items without a position, and then the others in its order, with their first position and how many."""
    flat = times.ravel()
    order = None if (flat[1:] >= flat[:-1]).all() else np.argsort(flat.astype(np.int16), kind="stable")
    timeless = int(np.count_nonzero(flat == NO_TIME))
    for items in (slice(timeless), slice(timeless, None)):
        chosen = items if order is None else order[items]
        if len(own := flat[chosen]):
            yield chosen, int(own[0]), int(own[-1] - own[0]) + 1


def _counts(times: np.ndarray) -> np.ndarray:
    return np.bincount(times.ravel() + 1)


def _is_even(counts: np.ndarray) -> bool:
    present = np.trim_zeros(counts[1:])
    return bool(present.min() == present.max())
