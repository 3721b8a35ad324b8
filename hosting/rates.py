"""A rate for each visitor, in bounded memory."""

import time
from collections import OrderedDict
from collections.abc import Callable

MAX_VISITORS = 20_000


class Rates:
    """A token bucket each: a minute's allowance may be spent at once, and comes back evenly over a minute."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_minute, self._clock = per_minute, clock
        self._full_at: OrderedDict[str, float] = OrderedDict()  # least recently charged first

    def __len__(self) -> int:
        return len(self._full_at)

    def charge(self, visitor: str, cost: float = 1) -> float:
        """Returns 0, or charges nothing and returns the seconds until the visitor can afford it."""
        if not self._per_minute:
            return 0
        now = self._clock()
        owed = max(self._full_at.get(visitor, now) - now, 0) + 60 * cost / self._per_minute
        if owed > 60.001:  # with room for rounding
            return owed - 60
        self._full_at[visitor] = now + owed
        self._full_at.move_to_end(visitor)
        while len(self._full_at) > MAX_VISITORS or next(iter(self._full_at.values())) < now:
            self._full_at.popitem(last=False)
        return 0
