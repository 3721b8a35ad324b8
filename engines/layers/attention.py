"""Causal self-attention: multi-head, grouped-query, or over sub-tokens in blocks."""

from dataclasses import dataclass

from engines.layers.basic import Projections
from engines.layers.ops import Layer, Ops, Rows
from engines.layers.parts import KeyValues
from engines.layers.positions import Rotary


@dataclass
class Attention:
    projections: Projections  # queries, keys, values
    output: Layer
    history: KeyValues
    rotary: Rotary | None = None
    head_norms: tuple[Layer, Layer] | None = None  # for queries and keys, before they are rotated

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        queries, keys, values = self.projections(ops, x)
        if self.head_norms:
            queries, keys = self.head_norms[0](ops, queries), self.head_norms[1](ops, keys)
        if self.rotary:
            queries, keys = ops.rotate(queries, self.rotary), ops.rotate(keys, self.rotary)
        return self.output(ops, ops.attend(queries, keys, values, self.history))
