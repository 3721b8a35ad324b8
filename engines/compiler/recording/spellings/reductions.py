"""Sums and maxima, and the norms and softmaxes that are made of them."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from engines.compiler.recording.spellings.table import SPELLINGS, spells
from engines.compiler.recording.writer import Writer

Axes = list[int] | int | None


def _listed(x: Tensor, axes: Axes) -> list[int]:
    return sorted(axis % x.dim() for axis in ([axes] if isinstance(axes, int) else axes or range(x.dim())))


def _count(x: Tensor, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in _listed(x, axes))


def _reduce(writer: Writer, function: str, x: Tensor, axes: Axes, keepdim: bool) -> Tensor:
    axes = _listed(x, axes)
    y = writer.reduce(function, x.movedim(axes, list(range(-len(axes), 0))), len(axes))
    return y.view([1 if axis in axes else size for axis, size in enumerate(x.shape)]) if keepdim else y


SPELLINGS["sum"] = lambda writer, x, axes=None, keepdim=False, **_: _reduce(writer, "sum", x, axes, keepdim)
SPELLINGS["amax"] = lambda writer, x, axes=None, keepdim=False: _reduce(writer, "amax", x, axes, keepdim)
SPELLINGS["amin"] = lambda writer, x, axes=None, keepdim=False: -_reduce(writer, "amax", -x, axes, keepdim)
SPELLINGS["mean"] = lambda writer, x, axes=None, keepdim=False, **_: x.sum(axes, keepdim) / _count(x, axes)
SPELLINGS["any"] = lambda writer, x, axes=None, keepdim=False: _reduce(writer, "amax", x != 0, axes, keepdim)
SPELLINGS["all"] = lambda writer, x, axes=None, keepdim=False: ~_reduce(writer, "amax", x == 0, axes, keepdim)


@spells("topk")
def _top(writer: Any, x: Tensor, count: int, axis: int = -1, largest: bool = True, _: bool = True) -> Any:
    if writer.storage(x).tops:
        raise writer.refusal("it ranks a router's choices")
    x = x.movedim(axis, -1)
    places = writer.top(x if largest else -x, count)
    return writer.pick(x, places).movedim(-1, axis), places.movedim(-1, axis)


@spells("argmax")
def _argmax(writer: Writer, x: Tensor, axis: int | None = None, keepdim: bool = False) -> Tensor:
    if axis is None:
        return x.flatten().argmax(0)
    places = x.topk(1, axis).indices
    return places if keepdim else places.squeeze(axis)


@spells("max")
def _max(writer: Writer, x: Tensor, other: Tensor | int | None = None, keepdim: bool = False) -> Any:
    if isinstance(other, Tensor):
        return torch.maximum(x, other)
    return x.amax() if other is None else (x.amax(other, keepdim), x.argmax(other, keepdim))


@spells("min")
def _min(writer: Writer, x: Tensor, other: Tensor | int | None = None, keepdim: bool = False) -> Any:
    if isinstance(other, Tensor):
        return torch.minimum(x, other)
    return x.amin() if other is None else (x.amin(other, keepdim), (-x).argmax(other, keepdim))


@spells("var")
def _variance(
    writer: Writer, x: Tensor, axes: Any = None, unbiased: bool = True, keepdim: bool = False, **named: Any
) -> Tensor:
    axes, unbiased = (None, axes) if isinstance(axes, bool) else (axes, unbiased)
    correction = unbiased if named.get("correction") is None else named["correction"]
    return (x - x.mean(axes, True)).square().sum(axes, keepdim) / (_count(x, axes) - correction)


@spells("var_mean")
def _variance_and_mean(writer: Writer, x: Tensor, axes: Any = None, *args: Any, **named: Any) -> tuple[Tensor, Tensor]:
    variance = _variance(writer, x, axes, *args, **named)
    return variance, x.mean(axes).view(variance.shape)


SPELLINGS["std"] = lambda *args, **kwargs: _variance(*args, **kwargs).sqrt()


@spells("linalg_vector_norm", "norm")
def _length(writer: Writer, x: Tensor, order: Any = 2, axes: Axes = None, keepdim: bool = False, **_: Any) -> Tensor:
    if order == math.inf:
        return _reduce(writer, "amax", x.abs(), axes, keepdim)
    if order in (2, None):
        return x.square().sum(axes, keepdim).sqrt()
    return x.abs().pow(order).sum(axes, keepdim).pow(1 / order)


@spells("rms_norm")
def _rms_norm(writer: Writer, x: Tensor, shape: Sequence[int], weight: Any = None, epsilon: Any = None) -> Tensor:
    epsilon = torch.finfo(torch.float32).eps if epsilon is None else epsilon
    x = x * (x.square().mean(list(range(-len(shape), 0)), True) + epsilon).rsqrt()
    return x if weight is None else x * weight


@spells("layer_norm")
def _layer_norm(
    writer: Writer,
    x: Tensor,
    shape: Sequence[int],
    weight: Any = None,
    bias: Any = None,
    epsilon: float = 1e-5,
    *_: Any,
) -> Tensor:
    x = _rms_norm(writer, x - x.mean(list(range(-len(shape), 0)), True), shape, weight, epsilon)
    return x if bias is None else x + bias


@spells("group_norm")
def _group_norm(
    writer: Writer, x: Tensor, groups: int, weight: Any = None, bias: Any = None, epsilon: float = 1e-5, *_: Any
) -> Tensor:
    y = _layer_norm(writer, x.reshape(len(x), groups, -1), [0], epsilon=epsilon)
    return _by_channel(y.reshape(x.shape), weight, bias)


@spells("batch_norm")
def _batch_norm(writer: Writer, x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *options: Any) -> Tensor:
    training, _, epsilon, _ = options
    if training:
        raise writer.refusal("a batch norm takes its statistics from all positions, later ones too")
    scale = (variance + epsilon).rsqrt()
    return _by_channel(_by_channel(x, scale, -mean * scale), weight, bias)


def _by_channel(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    shape = -1, *[1] * (x.dim() - 2)
    x = x if weight is None else x * weight.view(shape)
    return x if bias is None else x + bias.view(shape)


@spells("softmax", "_softmax", "_safe_softmax")
def _softmax(writer: Writer, x: Tensor, axis: int, dtype: Any = None) -> Tensor:
    weights = (x - x.amax(axis, True)).exp()
    weights = weights / weights.sum(axis, True)
    return weights.to(dtype) if dtype else weights


@spells("logsumexp")
def _logsumexp(writer: Writer, x: Tensor, axes: Any, keepdim: bool = False) -> Tensor:
    largest = x.amax(axes, True)
    total = (x - largest).exp().sum(axes, True).log() + largest
    return total if keepdim else total.squeeze(axes)


SPELLINGS["log_softmax"] = lambda writer, x, axis, dtype=None: x - x.logsumexp(axis, True)
