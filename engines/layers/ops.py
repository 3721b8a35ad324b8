"""The operations that layers are written against.

The torch backend runs them eagerly. The native backend calls each layer once, to record it, so a layer must not
branch on data, positions or the size of the batch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

from engines.layers.parts import Carry, Columns, Constant, History, KeyValues, Matrix, Scoring

if TYPE_CHECKING:
    from engines.layers.positions import Rotary

#: Activations [rows, width]: one row per token of a step, from any number of sequences. Only `Ops` looks inside.
Rows = Any
Activation = Literal["silu", "gelu", "gelu_tanh", "softplus", "relu"]
#: Rows or a constant row, and which of its columns are read. None reads them as they are.
Operand = tuple[Rows | Constant, Columns | None]
#: One turn of a recurrence: from its inputs and states, to its outputs and next states.
Turn = Callable[["Ops", Sequence[Rows], Sequence[Rows]], tuple[Sequence[Rows], Sequence[Rows]]]


class Layer(Protocol):
    """A dataclass, so that its parts can be found, which maps rows to rows."""

    def __call__(self, ops: Ops, x: Rows) -> Rows: ...


class Wiring(Protocol):
    """What a backend runs: a family's `Network`, or a compiled model. It is a dataclass, like a layer."""

    @property
    def vocab_size(self) -> int: ...

    def hidden(self, ops: Ops) -> Rows: ...

    def logits(self, ops: Ops, hidden: Rows) -> Rows:
        """`hidden` may be only some of the step's rows, so this uses no state, token or position."""


class Ops(Protocol):
    """No operation changes its inputs. Those that take state also advance it, for each row's own sequence."""

    def lookup(self, table: Matrix, by: Literal["token", "position"]) -> Rows: ...

    def linear(self, x: Rows, matrix: Matrix) -> Rows: ...

    def split(self, x: Rows, widths: Sequence[int]) -> Sequence[Rows]: ...

    def add(self, x: Rows, y: Rows | Constant) -> Rows: ...

    def multiply(self, x: Rows, y: Rows | Constant) -> Rows: ...

    def activate(self, x: Rows, kind: Activation) -> Rows: ...

    def clamp(self, x: Rows, lowest: float, highest: float) -> Rows: ...

    def normalize(self, x: Rows, weight: Constant, epsilon: float, centre: bool) -> Rows:
        """Give each run of `len(weight)` columns a unit root mean square, after removing its mean if `centre`."""

    def rotate(self, x: Rows, rotary: Rotary) -> Rows:
        """Rotate the two halves of each head by the row's position."""

    def attend(
        self, queries: Rows, keys: Rows, values: Rows, history: KeyValues, scoring: Scoring | None = None
    ) -> Rows:
        """Causal attention, scaled by the root of the head width by default. Consecutive heads share a key head."""

    def mix_history(self, x: Rows, history: History, taps: Constant, mixing: Constant, gain: Constant) -> Rows:
        """y[t] = Σ over s ≤ t of (taps[t − s] + gain · mixing[head, t, s]) · x[s]; heads share the columns evenly."""

    def convolve(self, x: Rows, carry: Carry, taps: Constant) -> Rows:
        """y[t] = Σ taps[j] · x[t − j], for `taps` [K, width] and a carry of K − 1 rows."""

    def scan(self, x: Rows, step: Rows, write: Rows, read: Rows, carry: Carry, decay: Constant) -> Rows:
        """h[n] ← exp(step · decay[n]) · h[n] + step · write[n] · x, then y = Σ read[n] · h[n]; h is [N, width]."""

    def mix_experts(self, x: Rows, scores: Rows, experts: Sequence[Layer], chosen: int) -> Rows:
        """Run each row through its `chosen` best experts, weighted by a softmax over their scores.

        Experts keep the width and hold no state.
        """

    # The general operations, which compiled models are made of. An id, an index or a truth value is a float here.

    def tokens(self) -> Rows:
        """Each row's token id."""

    def table(self, table: Constant, index: Rows | None = None) -> Rows:
        """The table's row at `index`, or else at the position. The last row serves all later ones."""

    def apply(self, function: str, operands: Sequence[Operand]) -> Rows:
        """One of `pointwise.FUNCTIONS`, column by column. At least one operand is rows."""

    def join(self, parts: Sequence[Rows]) -> Rows: ...

    def reduce(self, x: Rows, function: Literal["sum", "amax"], size: int, inner: int) -> Rows:
        """Over the middle axis of a row seen as [outer, size, inner]."""

    def top(self, x: Rows, size: int, count: int) -> Rows:
        """Within each run of `size` columns, the places of the `count` largest, largest first."""

    def pick(self, x: Rows, columns: Rows) -> Rows:
        """y[j] = x[columns[j]]."""

    def switch(self, x: Rows, matrices: Sequence[Matrix], choice: Rows) -> Rows:
        """Project each row by the matrix of its choice."""

    def recur(self, inputs: Sequence[Rows], carries: Sequence[Carry], turn: Turn) -> Sequence[Rows]:
        """Run each sequence's rows through `turn` in order. It uses no other state, and no token or position."""
