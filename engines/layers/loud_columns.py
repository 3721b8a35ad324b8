"""Keeps a few columns of an embedding or head in float32, where the rest may be rounded.

A final norm can make some channels hundreds of times louder than the others. Rounding errors in their columns
then swamp the logits.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from engines.layers.basic import Linear, linear
from engines.layers.ops import Ops, Rows
from engines.layers.parts import Matrix


@dataclass
class SplitTable:
    """As a layer it is the head. An embedding is `quiet`, followed by `AddLoudColumns`."""

    quiet: Matrix  # with zeros in the loud columns
    loud: Matrix
    select: Linear

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        loud = ops.linear(self.select(ops, x), self.loud)  # first: a shortlist repeats what follows the large product
        return ops.add(ops.linear(x, self.quiet), loud)


@dataclass
class AddLoudColumns:
    loud: Matrix
    spread: Linear

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        return ops.add(x, self.spread(ops, ops.lookup(self.loud, "token")))


def split_table(table: Tensor, loudness: Tensor, count: int = 8) -> tuple[SplitTable, AddLoudColumns]:
    columns = loudness.abs().topk(min(count, len(loudness))).indices
    chooser = torch.nn.functional.one_hot(columns, len(loudness)).float()
    loud = Matrix(table[:, columns], exact=True)
    head = SplitTable(Matrix(table.index_fill(1, columns, 0)), loud, linear(chooser, exact=True))
    return head, AddLoudColumns(loud, linear(chooser.T, exact=True))
