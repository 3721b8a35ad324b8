"""The functions that `Ops.apply` takes. These definitions are the reference for the native kernels."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

Function = Callable[..., Tensor]


def _comparison(compare: Function) -> Function:
    return lambda x, y: compare(x, y).to(x.dtype)


ACTIVATIONS: dict[str, Function] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "softplus": functional.softplus,
    "relu": functional.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}
_PLAIN = "neg", "abs", "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sin", "cos", "atan", "erf", "floor", "round"
UNARY: dict[str, Function] = {"copy": lambda x: x, **ACTIVATIONS, **{name: getattr(torch, name) for name in _PLAIN}}
COMPARISONS: dict[str, Function] = {name: _comparison(getattr(torch, name)) for name in ("lt", "le", "eq", "ne")}
BINARY: dict[str, Function] = {
    **{name: getattr(torch, name) for name in ("add", "sub", "mul", "div", "pow", "maximum", "minimum")},
    **COMPARISONS,
    # Unlike a product with 0, these two remove a NaN.
    "keep": lambda x, condition: torch.where(condition != 0, x, 0.0),
    "drop": lambda x, condition: torch.where(condition != 0, 0.0, x),
}
FUNCTIONS = UNARY | BINARY
