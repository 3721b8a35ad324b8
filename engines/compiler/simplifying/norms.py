"""Finds root-mean-square and layer norms, however their arithmetic is arranged."""

import math
from typing import NamedTuple

import numpy as np
import torch

from engines.compiler.ir import Node, Normalization, Read


class _Power(NamedTuple):
    """outer · (slope · s + offset) ^ exponent, where s is the sum that `total` takes."""

    total: Node
    outer: float = 1.0
    slope: float = 1.0
    offset: float = 0.0
    exponent: float = 1.0

    def raised(self, exponent: float) -> "_Power | None":
        return self._replace(outer=self.outer**exponent, exponent=self.exponent * exponent) if self.outer > 0 else None


def fuse_norm(node: Node) -> Read | None:
    if node.kind != "map" or node.detail not in ("mul", "div"):
        return None
    x, y = node.inputs
    if node.detail == "div":
        return _norm(x, y, -1)
    return _weighted(x, y) or _norm(x, y, 1) or _norm(y, x, 1)


def _weighted(x: Read, y: Read) -> Read | None:
    if x.node.kind != "normalize" or not x.is_whole or y.values is None:
        return None
    weight, epsilon, centre = x.node.detail
    gains = y.values.reshape(-1, len(weight))
    if not bool((gains == gains[0]).all()):
        return None
    return Node("normalize", len(x), list(x.node.inputs), Normalization(weight * gains[0], epsilon, centre)).whole


def _norm(x: Read, scale: Read, exponent: int) -> Read | None:
    power = _per_group(scale)
    if not (power := power and power.raised(exponent)) or power.exponent != -0.5 or power.slope <= 0:
        return None
    squares, size = power.total.inputs[0], power.total.detail.size
    if squares.node.kind != "map" or squares.node.detail != "mul":
        return None
    if any(factor[squares.columns].key != x.key for factor in squares.node.inputs):
        return None
    uncentred, slope = _before_centring(x, size), power.slope * size
    detail = Normalization(torch.full((size,), power.outer * slope**-0.5), power.offset / slope, uncentred is not None)
    return Node("normalize", len(x), [uncentred or x], detail).whole


def _before_centring(x: Read, size: int) -> Read | None:
    if x.node.kind != "map" or x.node.detail != "sub":
        return None
    source, mean = (read[x.columns] for read in x.node.inputs)
    power = _per_group(mean)
    if not power or (power.exponent, power.offset, power.total.inputs[0].key) != (1, 0, source.key):
        return None
    is_mean = power.total.detail.size == size and math.isclose(power.outer * power.slope * size, 1, rel_tol=1e-6)
    return source if is_mean else None


def _per_group(read: Read) -> _Power | None:
    """If each group of columns reads a function of one sum, in order."""
    power = _power(read.node)
    if power and np.array_equal(read.columns, np.arange(read.node.width).repeat(power.total.detail.size)):
        return power
    return None


def _power(node: Node) -> _Power | None:
    if node.kind == "reduce":
        return _Power(node) if node.detail.function == "sum" else None
    if node.kind != "map":
        return None
    x, y = node.inputs[0], node.inputs[-1]
    if node.detail == "div" and x.number is not None:
        inverse = (power := y.is_whole and _power(y.node)) and power.raised(-1)
        return inverse._replace(outer=inverse.outer * x.number) if inverse else None
    is_scalar = len(node.inputs) == 1 or y.number is not None
    if not is_scalar or not x.is_whole or not (power := _power(x.node)):
        return None
    match node.detail, y.number:
        case "sqrt" | "rsqrt" as function, _:
            return power.raised(0.5 if function == "sqrt" else -0.5)
        case "mul", float(number):
            return power._replace(outer=power.outer * number)
        case "add", float(number) if power.exponent == 1:
            return _Power(power.total, 1.0, power.outer * power.slope, power.outer * power.offset + number)
    return None
