"""A model's cache memory: running sequences take it a block at a time, and the prefix cache has what is left."""

from collections.abc import Sequence
from typing import NamedTuple

from engines.decoding.jobs import Job
from engines.decoding.prefix_cache import PrefixCache
from engines.runner import Runner, State

BLOCK = 128  # tokens; a backend's state grows by this many or by a divisor
ORDINARY_TOKENS = 1024
_LONG_SHARE = 0.75  # of the limit: longer sequences leave the rest to ordinary ones


class Footprint(NamedTuple):
    """The bytes of one sequence's state."""

    fixed: int = 0
    per_block: int = 0

    @classmethod
    def measure(cls, runner: Runner) -> "Footprint":
        state = runner.new_state()
        fixed = state.nbytes
        state.reserve(BLOCK)
        return cls(fixed, state.nbytes - fixed)

    def of(self, tokens: int) -> int:
        return self.fixed + _blocks(tokens) * self.per_block

    def longest(self, limit: int, context_length: int) -> int:
        """How much of a context fits in `limit` bytes."""
        if self.of(context_length) <= limit:
            return context_length
        return (limit - self.fixed) // self.per_block * BLOCK if self.of(1) <= limit else 0


class StateBudget:
    """Pages that sequences share are counted once for each. Only the thread that steps may change it."""

    def __init__(self, limit: int, footprint: Footprint, prefixes: PrefixCache) -> None:
        self._limit, self._footprint, self._prefixes = limit, footprint, prefixes
        self._shares: dict[Job, int] = {}  # in order of admission
        self.taken = 0

    @property
    def newest(self) -> Job:
        return next(reversed(self._shares))

    def has_enough_long_ones_for(self, job: Job) -> bool:
        held = sum(share for other, share in self._shares.items() if is_long(other))
        return held > 0 and held + self._footprint.of(len(job.ids)) > self._limit * _LONG_SHARE

    def take(self, job: Job) -> bool:
        """Set aside what the job's ids need, if running sequences leave that much. Then call `trim`."""
        share = self._footprint.of(len(job.ids))
        taken = self.taken - self._shares.get(job, 0) + share
        if taken > self._limit:
            return False
        self._shares[job], self.taken = share, taken
        job.room = _blocks(len(job.ids)) * BLOCK
        return True

    def give_back(self, job: Job) -> None:
        self.taken -= self._shares.pop(job, 0)

    def trim(self) -> None:
        self._prefixes.trim(self._limit - self.taken)

    def keep(self, ids: Sequence[int], state: State) -> None:
        """Offer a state to the prefix cache."""
        if state.nbytes <= self._limit - self.taken:
            self._prefixes.keep(ids, state)
            self.trim()


def is_long(job: Job) -> bool:
    return len(job.ids) > ORDINARY_TOKENS


def _blocks(tokens: int) -> int:
    return -(-tokens // BLOCK)
