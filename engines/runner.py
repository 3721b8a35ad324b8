"""What the scheduler needs from a backend: sequences' state, and one step over a ragged batch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

#: The most tokens, over all sequences, that one step may hold.
MAX_ROWS = 144


class State(Protocol):
    """Everything a network remembers of one sequence."""

    length: int  # tokens seen

    @property
    def nbytes(self) -> int: ...

    def reserve(self, length: int) -> None:
        """Make room for this many tokens."""

    def fork(self, length: int) -> "State":
        """An independent copy, cut back to `length`, which must be the whole unless the runner `rewinds`."""


@dataclass
class Shortlist:
    """Says that only the `count` largest logits of a row matter, and of those only ones within `reach` of the largest.

    A runner may then return upper bounds for the others. If it does, each step sets `floors` and `exact`, which
    hold until the next.
    """

    count: int
    reach: float
    floors: Sequence[float] = ()  # for each of the segment's outputs: a logit that is at least this high is exact
    exact: Callable[[int], np.ndarray] | None = None  # computes all the logits of one of those outputs


class Segment(NamedTuple):
    """The next tokens of one sequence, whose state has room for them."""

    state: State
    ids: Sequence[int]
    outputs: int  # how many of the last tokens need logits
    shortlist: Shortlist | None = None


class Runner(Protocol):
    """A network placed on a backend. One thread at a time may use it."""

    rewinds: bool  # whether all its state is History

    def new_state(self) -> State: ...

    def step(self, segments: Sequence[Segment]) -> np.ndarray:
        """Advance each state and return float32 logits [outputs, V], which are the caller's until the next step."""

    def rank(self, logits: np.ndarray, count: int, floor: float = -math.inf) -> np.ndarray:
        """As `rank` below; a backend may have a faster way."""


def rank(logits: np.ndarray, count: int, floor: float = -math.inf) -> np.ndarray:
    """The ids of the `count` largest logits, largest first, without any below `floor`.

    NaN counts as infinity, and ties go to the lower id.
    """
    logits = np.where(np.isnan(logits), np.inf, logits)
    lowest = max(np.partition(logits, -count)[-count], floor)
    ids = np.flatnonzero(logits >= lowest)
    return ids[np.argsort(-logits[ids], kind="stable")[:count]]
