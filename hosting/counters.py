"""What the server has done since it started, for the page and the API alike."""

import threading
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Literal, get_args
from weakref import WeakKeyDictionary

from engines import Delta, ModelPool

Outcome = Literal["finished", "cancelled", "failed"]
# Past a visitor's rate or share; the queue was full or took too long; too large a body; a client that stalled.
Refusal = Literal["rate", "share", "full", "wait", "size", "stall"]
HISTORY_SECONDS = 300
FIRST_TOKEN_BOUNDS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0)


@dataclass
class Totals:
    """One model's. A request is one reply or one text to score, so `n: 3` makes three."""

    requests: int = 0
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    generated_tokens: int = 0
    scored_tokens: int = 0
    # These are known only for replies that finished.
    prompt_tokens: int = 0
    cached_tokens: int = 0
    first_token_seconds: float = 0.0
    first_token_counts: list[int] = field(default_factory=lambda: [0] * (len(FIRST_TOKEN_BOUNDS) + 1))


class Counters:
    """Any thread may call any method. No text is kept."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.started_at = time.time()
        self.decode_requests = 0
        self.slots = self.slots_taken = self.queued = 0  # `Slots` keeps these up to date
        self.admissions, self.waited_seconds = 0, 0.0
        self.refusals: dict[Refusal, int] = dict.fromkeys(get_args(Refusal), 0)
        self._clock, self._start = clock, clock()
        self._totals: dict[str, Totals] = {}
        self._tokens_by_second: dict[int, int] = {}
        self._lock = threading.RLock()  # the garbage collector may close a stream on a thread that holds it

    @property
    def uptime(self) -> float:
        return self._clock() - self._start

    def totals(self) -> dict[str, Totals]:
        """A copy, by model id, for the models that have had a request."""
        with self._lock:
            return deepcopy(self._totals)

    def history(self) -> list[int]:
        """The tokens generated in each of the last `HISTORY_SECONDS` whole seconds, oldest first."""
        now = int(self.uptime)
        with self._lock:
            return [self._tokens_by_second.get(second, 0) for second in range(now - HISTORY_SECONDS, now)]

    def count_start(self, model_id: str) -> None:
        with self._lock:
            self._totals.setdefault(model_id, Totals()).requests += 1

    def count_end(self, model_id: str, outcome: Outcome) -> None:
        with self._lock:
            self._totals[model_id].outcomes[outcome] += 1

    def count_delta(self, model_id: str, delta: Delta) -> None:
        with self._lock:
            totals, second, recent = self._totals[model_id], int(self.uptime), self._tokens_by_second
            totals.generated_tokens += delta.token_count
            recent[second] = recent.get(second, 0) + delta.token_count
            if len(recent) > HISTORY_SECONDS + 1:
                del recent[next(iter(recent))]
            if delta.usage:
                totals.prompt_tokens += delta.usage.prompt_tokens
                totals.cached_tokens += delta.usage.cached_tokens
            if delta.timings:
                totals.first_token_seconds += delta.timings.first_token_seconds
                totals.first_token_counts[bisect_left(FIRST_TOKEN_BOUNDS, delta.timings.first_token_seconds)] += 1

    def count_scored(self, model_id: str, tokens: int) -> None:
        with self._lock:
            self._totals[model_id].scored_tokens += tokens

    def count_admission(self, waited_seconds: float) -> None:
        with self._lock:
            self.admissions += 1
            self.waited_seconds += waited_seconds

    def count_refusal(self, reason: Refusal) -> None:
        with self._lock:
            self.refusals[reason] += 1

    def count_decodes(self, count: int) -> None:
        with self._lock:
            self.decode_requests += count


_by_pool: WeakKeyDictionary[ModelPool, Counters] = WeakKeyDictionary()


def counters_of(pool: ModelPool) -> Counters:
    """The same for the page and the API."""
    return _by_pool.get(pool) or _by_pool.setdefault(pool, Counters())
