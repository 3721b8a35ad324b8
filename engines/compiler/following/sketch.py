"""What one position computes, with no numbers in it yet: a constant is named by its place on the tape.

So one sketch serves every checkpoint of a run.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Slot(NamedTuple):
    """A constant operand of a step."""

    step: int
    operand: int


class Reading(NamedTuple):
    """Columns of a value, `lag` positions back, which fill the `targets` of an operand."""

    source: Value
    lag: int
    columns: np.ndarray
    targets: np.ndarray


class Entries(NamedTuple):
    """Entries of a constant, as the last position read them and as the one before it did."""

    slot: Slot
    columns: np.ndarray
    earlier_slot: Slot
    earlier_columns: np.ndarray
    targets: np.ndarray


@dataclass
class Operand:
    """Holds from position `start` on. `early` has the columns that differ before that."""

    width: int
    readings: list[Reading]
    constants: list[Entries]
    start: int = 0
    early: dict[int, Operand] = field(default_factory=dict)

    @property
    def targets(self) -> np.ndarray:
        return np.concatenate([x.targets for x in self.readings] + [x.targets for x in self.constants])


@dataclass(eq=False)
class Value:
    """A row of numbers at each of the positions `first` to `last`. One that needs no ids has them both at NO_TIME.

    The kinds are a tape's, with `linear` (by a constant), `dot` (within a position) and `attend` for `matmul`.
    """

    kind: str
    detail: Any
    width: int
    where: str
    step: int
    first: int
    last: int
    operands: list[Operand] = field(default_factory=list)


class Head(NamedTuple):
    """The `index`th run of `size` columns of a value."""

    value: Value
    index: int  # type: ignore[assignment]
    size: int


class Grid(NamedTuple):
    """A constant that meets one head's scores. The numbers are flat places in the step's result."""

    slot: Slot
    corner: int  # of the last query and the first key
    above: int  # of the query before that
    beside: int  # of the second key


@dataclass(eq=False)
class Formula:
    """One head's numbers for each query and key.

    `function` is `dot` (of two heads), `sum` or `amax` (over the keys), or a pointwise one. A head among the operands
    of that is a single number for each query.
    """

    function: str
    operands: tuple[Formula | Grid | Head, ...]
    where: str


class Attention(NamedTuple):
    """The detail of an `attend` value."""

    heads: list[tuple[Formula, Head]]  # the weights, and the values that they weigh
    keys: int  # how many a query has scores for, which is more than the text has if they lie in a buffer


@dataclass
class Sketch:
    values: list[Value]  # in the order of the tape; the last is the logits
    routers: list[Value]
