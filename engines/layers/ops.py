"""The operations that layers are written against.

The torch backend runs them eagerly. The native backend calls each layer once, to record it, so a layer must not
branch on data, positions or the size of the batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

from engines.layers.parts import Carry, Constant, History, KeyValues, Matrix

if TYPE_CHECKING:
    from engines.layers.positions import Rotary

#: Activations [rows, width]: one row per token of a step, from any number of sequences. Only `Ops` looks inside.
Rows = Any
Activation = Literal["silu", "gelu", "gelu_tanh", "softplus", "relu"]


class Layer(Protocol):
    """A dataclass, so that its parts can be found, which maps rows to rows."""

    def __call__(self, ops: Ops, x: Rows) -> Rows: ...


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

    def attend(self, queries: Rows, keys: Rows, values: Rows, history: KeyValues) -> Rows:
        """Causal attention, scaled by the root of the head width. Consecutive query heads share a key head."""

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
