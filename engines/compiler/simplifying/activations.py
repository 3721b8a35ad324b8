"""Finds an activation that is written out as a formula, by its values."""

import torch
from torch import Tensor

from engines.compiler.ir import Node, Read, apply
from engines.layers.pointwise import ACTIVATIONS, FUNCTIONS

# A formula of these has no kink that could hide between the probes.
_SMOOTH = {"add", "sub", "mul", "div", "neg", "exp", "log", "log1p", "tanh", "sigmoid", "erf"}
_FAR = torch.logspace(1, 2.5, 8, dtype=torch.float64)
_PROBES = torch.cat([-_FAR, torch.linspace(-8, 8, 97, dtype=torch.float64), _FAR])
_KNOWN = {name: ACTIVATIONS[name](_PROBES) for name in ("silu", "gelu", "gelu_tanh", "softplus", "sigmoid", "tanh")}
_MOST_SOURCES = 16
#: For each row that a node is a function of, with numbers alone: the row, and the function at the probes.
_Curves = dict[object, tuple[Read, Tensor]]


class ActivationFinder:
    def __init__(self) -> None:
        self._curves: dict[Node, _Curves] = {}

    def __call__(self, node: Node) -> Read | None:
        if node.kind != "map" or node.detail not in _SMOOTH:
            return None
        rows = {read.key: self._as_function(read) for read in node.inputs if read.number is None}
        first, *others = rows.values()
        curves = self._curves[node] = {}
        for key in [key for key in first if all(key in other for other in others)][-_MOST_SOURCES:]:
            operands = (rows[x.key][key][1] if x.number is None else _PROBES.new_tensor(x.number) for x in node.inputs)
            source, curve = curves[key] = first[key][0], FUNCTIONS[node.detail](*operands)
            for name, known in _KNOWN.items():
                if (key not in rows or name != node.detail) and torch.allclose(curve, known, rtol=2e-7, atol=2e-7):
                    return apply(name, source)
        return None

    def _as_function(self, read: Read) -> _Curves:
        earlier = [(source[read.columns], curve) for source, curve in self._curves.get(read.node, {}).values()]
        return {source.key: (source, curve) for source, curve in [*earlier, (read, _PROBES)]}
