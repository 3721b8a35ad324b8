"""Stateless layers, and the ways of joining layers."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from engines.layers.ops import Activation, Layer, Ops, Rows
from engines.layers.parts import Constant, Matrix


@dataclass
class Linear:
    matrix: Matrix
    bias: Constant | None = None

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        y = ops.linear(x, self.matrix)
        return y if self.bias is None else ops.add(y, self.bias)


def linear(*weights: Tensor, bias: Tensor | None = None, exact: bool = False) -> Linear:
    """A projection by [out, in] weights. Several are stacked, so that one pass over memory serves them all."""
    return Linear(Matrix(*weights, exact=exact), None if bias is None else Constant(bias))


@dataclass
class Norm:
    weight: Constant
    epsilon: float
    centre: bool = False
    bias: Constant | None = None

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        y = ops.normalize(x, self.weight, self.epsilon, self.centre)
        return y if self.bias is None else ops.add(y, self.bias)


def rms_norm(weight: Tensor, epsilon: float) -> Norm:
    return Norm(Constant(weight), epsilon)


def layer_norm(weight: Tensor, bias: Tensor | None, epsilon: float) -> Norm:
    return Norm(Constant(weight), epsilon, centre=True, bias=None if bias is None else Constant(bias))


@dataclass
class AddPositions:
    """Adds a learned vector for each position."""

    table: Matrix

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        return ops.add(x, ops.lookup(self.table, "position"))


@dataclass
class Chain:
    layers: Sequence[Layer]

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        for layer in self.layers:
            x = layer(ops, x)
        return x


@dataclass
class Residual:
    """x plus the sum of the branches, each of which reads norm(x)."""

    norm: Layer
    branches: Sequence[Layer]

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        normed = self.norm(ops, x)
        for branch in self.branches:
            x = ops.add(x, branch(ops, normed))
        return x


@dataclass
class Projections:
    """Several projections of one input: a single stacked layer with the widths to cut it into, or a layer each."""

    layers: Sequence[Layer]
    widths: Sequence[int]

    def __call__(self, ops: Ops, x: Rows) -> Sequence[Rows]:
        outputs = [layer(ops, x) for layer in self.layers]
        return ops.split(outputs[0], self.widths) if len(outputs) == 1 else outputs


def stacked(*weights: Tensor, bias: Tensor | None = None, exact: bool = False) -> Projections:
    return Projections([linear(*weights, bias=bias, exact=exact)], [len(weight) for weight in weights])


@dataclass
class FeedForward:
    up: Layer
    down: Layer
    activation: Activation

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        return self.down(ops, ops.activate(self.up(ops, x), self.activation))


@dataclass
class GatedFeedForward:
    gate_and_up: Projections
    down: Layer
    activation: Activation = "silu"

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        gate, up = self.gate_and_up(ops, x)
        return self.down(ops, ops.multiply(ops.activate(gate, self.activation), up))


@dataclass
class Network:
    """A whole model. The head is apart, because a prefill needs it for its last row alone."""

    embedding: Matrix
    body: Sequence[Layer]
    head: Sequence[Layer]

    @property
    def vocab_size(self) -> int:
        return self.embedding.outputs

    def hidden(self, ops: Ops) -> Rows:
        return Chain(self.body)(ops, ops.lookup(self.embedding, "token"))

    def logits(self, ops: Ops, hidden: Rows) -> Rows:
        return Chain(self.head)(ops, hidden)
