"""The codes that one operand of a value read, position by position."""

import numpy as np

from engines.compiler.following.codes import NO_TIME, TICK, time_of


class Track:
    """Most operands read the same things at each position, moved on by one. Only the latest such run is not listed."""

    last: np.ndarray
    change: np.ndarray
    run: int

    def __init__(self, row: np.ndarray) -> None:
        self.early: list[np.ndarray] = []
        self._begin(row)

    def extend(self, rows: np.ndarray) -> None:
        for row in rows:
            change = row - self.last
            if np.array_equal(change, self.change) if self.run > 1 else self._moves_on(row, change):
                self.last, self.change, self.run = row, change, self.run + 1
            else:
                self.early += [self.last - back * self.change for back in reversed(range(self.run))]
                self._begin(row)
        self.last = self.last.copy()  # or it would keep all of `rows`

    def _begin(self, row: np.ndarray) -> None:
        self.last, self.change, self.run = row, np.zeros(1, np.int64), 1

    def _moves_on(self, row: np.ndarray, change: np.ndarray) -> bool:
        timeless = (time_of(row) == NO_TIME) & (time_of(self.last) == NO_TIME)
        return bool((timeless | (change == TICK)).all())
