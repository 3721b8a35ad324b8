"""Local rules: reading through joins, folding constants, dropping what does nothing, and computing a thing once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from engines.compiler.ir import Node, Read, Reduction, apply, constant, join, users
from engines.compiler.recording.constants import identity
from engines.layers.pointwise import FUNCTIONS

_DOES_NOTHING = {"add": 0.0, "sub": 0.0, "mul": 1.0, "div": 1.0, "pow": 1.0}  # as the second operand


class Tidier:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._users = users(nodes)
        self._seen: dict[object, Node] = {}

    def __call__(self, node: Node) -> Read | None:
        node.inputs = [_past_joins(read) for read in node.inputs]
        if node.kind == "table" and node.inputs and node.inputs[0].node.kind == "token":
            node.kind, node.inputs = "embed", []
        simpler = _map(node) if node.kind == "map" else self._join(node) if node.kind == "join" else None
        if node.kind == "reduce" and node.detail.size == 1:
            simpler = node.inputs[0]
        if simpler is not None:
            return simpler
        detail = node.detail.numpy().tobytes() if node.kind == "constant" else _hashable(node.detail)
        first = self._seen.setdefault((node.kind, node.width, detail, *(read.key for read in node.inputs)), node)
        return None if first is node else first.whole

    def _join(self, node: Node) -> Read | None:
        parts = node.inputs
        sources = [part.node for part in parts]
        if len(set(sources)) == 1:
            return join(parts)
        if all(source.kind == "constant" for source in sources):
            return constant(torch.cat([part.node.detail[part.columns] for part in parts]))
        # What is done to each head in turn is done to them all at once.
        functions = {source.detail if source.kind == "map" and self._users[source] == 1 else None for source in sources}
        if len(set(sources)) == len(parts) > 2 and len(functions) == 1 and None not in functions:
            sides = range(len(sources[0].inputs))
            return apply(sources[0].detail, *(join([x.node.inputs[at][x.columns] for x in parts]) for at in sides))
        return _signed(parts)


def _signed(parts: Sequence[Read]) -> Read | None:
    """Columns of one row, some of them negated, as in a rotation."""
    negated = [part.node.kind == "map" and part.node.detail == "neg" for part in parts]
    plain = [part.node.inputs[0][part.columns] if minus else part for part, minus in zip(parts, negated, strict=True)]
    if len({part.node for part in plain}) > 1:
        return None
    signs = np.repeat(np.where(negated, -1.0, 1.0), [len(part) for part in parts])
    return apply("mul", join(plain), constant(torch.from_numpy(signs)))


def _past_joins(read: Read) -> Read:
    """Reads the source itself, if all the columns come from one."""
    while read.node.kind == "join":
        parts = read.node.inputs
        owners = np.searchsorted(np.cumsum([len(part) for part in parts]), read.columns, side="right")
        sources = {parts[owner].node for owner in np.flatnonzero(np.bincount(owners))}
        if len(sources) > 1:
            break
        read = Read(sources.pop(), np.concatenate([part.columns for part in parts])[read.columns])
    return read


def _map(node: Node) -> Read | None:
    function, x, y = node.detail, node.inputs[0], node.inputs[-1]
    if all(read.node.kind == "constant" for read in node.inputs):
        return constant(FUNCTIONS[function](*(read.values for read in node.inputs)))
    if function in ("add", "mul") and x.node.kind == "constant":
        x, y = y, x
        node.inputs = [x, y]
    if function in ("keep", "drop") and x.number == 0:
        return x
    if function in ("keep", "drop") and y.number is not None:
        return x if (y.number != 0) == (function == "keep") else constant(0, node.width)
    if y.number is not None and y.number == _DOES_NOTHING.get(function):
        return x
    if function == "div" and y.number:
        return apply("mul", x, constant(1 / y.number, node.width))
    if function == "pow":
        return _power(x, y.number)
    return _scaled_table(x, y) if function == "mul" else None


def _power(x: Read, exponent: float | None) -> Read | None:
    match exponent:
        case 2:
            return apply("mul", x, x)
        case 3:
            return apply("mul", apply("mul", x, x), x)
        case 0.5 | -0.5:
            return apply("sqrt" if exponent == 0.5 else "rsqrt", x)
        case -1:
            return apply("div", constant(1, len(x)), x)
    return None


def _scaled_table(x: Read, y: Read) -> Read | None:
    """(row · signs) · table is row · (signs · table), whose second factor all layers share."""
    if y.node.kind != "table" or y.node.inputs or x.node.kind != "map" or x.node.detail != "mul":
        return None
    row, signs = (read[x.columns] for read in x.node.inputs)
    if signs.values is None or not bool((signs.values.abs() == 1).all()):
        return None
    return apply("mul", row, apply("mul", y, constant(signs.values)))


def transposed_sum(node: Node) -> Read | None:
    """A sum down the columns of a matrix reads it where it lies."""
    if node.kind != "reduce":
        return None
    x, (function, size, _) = node.inputs[0], node.detail
    inner = int(x.columns[1] - x.columns[0])
    if inner < 2 or node.width % inner:
        return None
    lying = Read(x.node, x.columns.reshape(-1, inner, size).transpose(0, 2, 1).ravel())
    return Node("reduce", node.width, [lying], Reduction(function, size, inner)).whole if lying.is_run else None


def _hashable(detail: Any) -> object:
    if isinstance(detail, tuple | list):
        return tuple(map(_hashable, detail))
    return identity(detail) if isinstance(detail, Tensor) else detail
