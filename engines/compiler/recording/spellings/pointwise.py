"""Operations on each number alone."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from engines.compiler.recording.spellings.table import SPELLINGS, Spelling, spells
from engines.compiler.recording.writer import Writer
from engines.layers.pointwise import COMPARISONS, UNARY

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _direct(function: str) -> Spelling:
    return lambda writer, *operands: writer.map(function, *operands)


def _formula(formula: Callable[..., Any]) -> Spelling:
    return lambda writer, *args, **kwargs: formula(*args, **kwargs)


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return torch.where(x > 0, x, (x * input_scale).expm1() * alpha) * scale


def _logaddexp(x: Tensor, y: Tensor) -> Tensor:
    return torch.maximum(x, y) + torch.where(x == y, 0.0, x - y).abs().neg().exp().log1p()  # both may be infinite


def _nan_to_num(
    x: Tensor, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    limit = torch.finfo(x.dtype).max
    x = torch.where(x == math.inf, limit if posinf is None else posinf, x)
    x = torch.where(x == -math.inf, -limit if neginf is None else neginf, x)
    return torch.where(x != x, nan or 0.0, x)


_FORMULAS: dict[str, Callable[..., Any]] = {
    "rsub": lambda x, y, alpha=1: x * -alpha + y,
    "reciprocal": lambda x: x**-1.0,
    "square": lambda x: x * x,
    "exp2": lambda x: (x * math.log(2)).exp(),
    "log2": lambda x: x.log() / math.log(2),
    "log10": lambda x: x.log() / math.log(10),
    "sinh": lambda x: (x.expm1() - (-x).expm1()) / 2,
    "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
    "ceil": lambda x: -(-x).floor(),
    "trunc": lambda x: x.abs().floor() * x.sign(),
    "sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "isnan": lambda x: x != x,
    "isinf": lambda x: x.abs() == math.inf,
    "nan_to_num": _nan_to_num,
    "lerp": lambda x, y, weight: x + weight * (y - x),
    "addcmul": lambda x, y, z, value=1: x + y * z * value,
    "addcdiv": lambda x, y, z, value=1: x + y / z * value,
    "logaddexp": _logaddexp,
    "logical_not": lambda x: x == 0,
    "logical_and": lambda x, y: torch.minimum(x != 0, y != 0),
    "logical_or": lambda x, y: torch.maximum(x != 0, y != 0),
    "logical_xor": lambda x, y: (x != 0) != (y != 0),
    "masked_fill": lambda x, mask, value: torch.where(mask, value, x),
    "tril": lambda x, k=0: torch.where(x.new_ones(x.shape[-2:], dtype=torch.bool).tril(k), x, 0),
    "triu": lambda x, k=0: torch.where(x.new_ones(x.shape[-2:], dtype=torch.bool).triu(k), x, 0),
    "one_hot": lambda x, classes: (x[..., None] == torch.arange(classes, device=x.device)).long(),
    "clamp_min": lambda x, least: x.clamp(min=least),
    "clamp_max": lambda x, most: x.clamp(max=most),
    "hardtanh": lambda x, least=-1, most=1: x.clamp(least, most),
    "hardsigmoid": lambda x: (x / 6 + 0.5).clamp(0, 1),
    "hardswish": lambda x: x * functional.hardsigmoid(x),
    "leaky_relu": lambda x, slope=0.01: torch.where(x > 0, x, x * slope),
    "_prelu_kernel": lambda x, slope: torch.where(x > 0, x, x * slope),
    "threshold": lambda x, threshold, value: torch.where(x <= threshold, value, x),
    "elu": _elu,
    "celu": lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
    "selu": lambda x: _elu(x, _SELU_ALPHA, _SELU_SCALE),
    "mish": lambda x: x * functional.softplus(x).tanh(),
    "log_sigmoid": lambda x: -functional.softplus(-x),
    "glu": lambda x, axis=-1: x.chunk(2, axis)[0] * x.chunk(2, axis)[1].sigmoid(),
    "complex": lambda real, imaginary: torch.view_as_complex(torch.stack([real, imaginary], -1)),
    "polar": lambda size, angle: torch.complex(size * angle.cos(), size * angle.sin()),
}
SPELLINGS |= {name: _direct(name) for name in (*UNARY, *COMPARISONS, "pow", "maximum", "minimum") if name != "copy"}
SPELLINGS |= {name: _formula(formula) for name, formula in _FORMULAS.items()}
SPELLINGS["gt"] = lambda writer, x, y: writer.map("lt", y, x)
SPELLINGS["ge"] = lambda writer, x, y: writer.map("le", y, x)
SPELLINGS["gelu"] = lambda writer, x, approximate="none": writer.map(
    "gelu" if approximate == "none" else "gelu_tanh", x
)


@spells("add")
def _add(writer: Writer, x: Any, y: Any, alpha: float = 1, function: str = "add") -> Tensor:
    y = y if alpha == 1 else y * alpha
    if _is_complex(x) or _is_complex(y):
        return torch.complex(*(getattr(torch, function)(*pair) for pair in zip(_parts(x), _parts(y), strict=True)))
    return writer.map(function, x, y)


@spells("sub")
def _subtract(writer: Writer, x: Any, y: Any, alpha: float = 1) -> Tensor:
    return _add(writer, x, y, alpha, "sub")


@spells("mul")
def _multiply(writer: Writer, x: Any, y: Any) -> Tensor:
    if _is_complex(x) or _is_complex(y):
        (a, b), (c, d) = _parts(x), _parts(y)
        return torch.complex(a * c - b * d, a * d + b * c)
    return writer.map("mul", x, y)


def _is_complex(x: Any) -> bool:
    return x.is_complex() if isinstance(x, Tensor) else isinstance(x, complex)


def _parts(x: Any) -> tuple[Any, Any]:
    return (x.real, x.imag) if _is_complex(x) else (x, 0.0)


@spells("div")
def _divide(writer: Writer, x: Any, y: Any, rounding_mode: str | None = None) -> Tensor:
    quotient = writer.map("div", x, y)
    return getattr(quotient, rounding_mode)().to(x.dtype) if rounding_mode else quotient


@spells("where")
def _where(writer: Writer, condition: Tensor, *branches: Any) -> Any:
    return writer.map("where", condition, *branches) if branches else condition.nonzero().unbind(1)


@spells("clamp")
def _clamp(writer: Writer, x: Tensor, least: Any = None, most: Any = None) -> Tensor:
    x = x if least is None else writer.map("maximum", x, least)
    return x if most is None else writer.map("minimum", x, most)


@spells("softplus")
def _softplus(writer: Writer, x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    smooth = writer.map("softplus", x * beta) / beta
    return smooth if threshold >= 20 else torch.where(x * beta > threshold, x, smooth)


def _on_truth_values(name: str) -> Spelling:
    def spelling(writer: Writer, *operands: Tensor) -> Tensor:
        if operands[0].dtype != torch.bool:
            raise writer.refusal("it works on the bits of whole numbers")
        return _FORMULAS[f"logical_{name}"](*operands)

    return spelling


SPELLINGS |= {f"bitwise_{name}": _on_truth_values(name) for name in ("not", "and", "or", "xor")}


@spells("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(writer: Writer, x: Tensor, chance: float, training: bool) -> Tensor:
    if training and chance:
        raise writer.refusal("dropout is on although the model is in eval mode")
    return x


SPELLINGS["dropout_"] = dropout
