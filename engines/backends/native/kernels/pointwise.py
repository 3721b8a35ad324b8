"""`Ops.apply`: a kernel for each function, which reads its operands' columns in evenly spaced runs."""

import math
from functools import cache
from types import FunctionType

import numpy as np
from numpy import float32

from engines.backends.native.compiler import Kernel, Words, helper
from engines.backends.native.intrinsics import shift
from engines.backends.native.kernels import maths
from engines.backends.native.kernels.maths import ONE, ZERO
from engines.backends.native.kernels.records import FIRST, LAST, WIDTH, Task, View, row_of

# A run of output columns: its length, then the first column and the step of each operand.
_LENGTH, _X_START, _X_STEP, _Y_START, _Y_STEP = range(5)
_RUN_WORDS = 5

_FUNCTIONS = {
    "copy": lambda x, y: x,
    "silu": lambda x, y: maths.silu(x),
    "gelu": lambda x, y: maths.gelu(x),
    "gelu_tanh": lambda x, y: maths.gelu_tanh(x),
    "softplus": lambda x, y: maths.softplus(x),
    "relu": lambda x, y: maths.relu(x),
    "sigmoid": lambda x, y: ONE / (ONE + maths.exp(-x)),
    "tanh": lambda x, y: maths.tanh(x),
    "neg": lambda x, y: -x,
    "abs": lambda x, y: abs(x),
    "exp": lambda x, y: maths.exp(x),
    "expm1": lambda x, y: math.expm1(x),
    "log": lambda x, y: math.log(x),
    "log1p": lambda x, y: math.log1p(x),
    "sqrt": lambda x, y: math.sqrt(x),
    "rsqrt": lambda x, y: ONE / float32(math.sqrt(x)),
    "sin": lambda x, y: math.sin(x),
    "cos": lambda x, y: math.cos(x),
    "atan": lambda x, y: math.atan(x),
    "erf": lambda x, y: math.erf(x),
    "floor": lambda x, y: np.floor(x),
    "round": lambda x, y: np.rint(x),
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "div": lambda x, y: x / y,
    "pow": lambda x, y: x**y,
    "maximum": lambda x, y: x if (x > y) | (x != x) else y,
    "minimum": lambda x, y: x if (x < y) | (x != x) else y,
    "lt": lambda x, y: ONE if x < y else ZERO,
    "le": lambda x, y: ONE if x <= y else ZERO,
    "eq": lambda x, y: ONE if x == y else ZERO,
    "ne": lambda x, y: ONE if x != y else ZERO,
    "keep": lambda x, y: x if y != ZERO else ZERO,
    "drop": lambda x, y: ZERO if y != ZERO else x,
}


def runs(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The runs in which two lists of columns both advance evenly."""
    steps = np.diff(np.stack([x, y]), append=-1)
    changes = np.flatnonzero((steps[:, 1:] != steps[:, :-1]).any(axis=0)) + 1
    ends = np.append(changes, len(x) - 1)[np.searchsorted(changes, np.arange(len(x)), side="right")].tolist()
    starts = [0]
    while ends[starts[-1]] + 1 < len(x):
        starts.append(ends[starts[-1]] + 1)
    lengths = np.diff(starts, append=len(x))
    return np.stack([lengths, x[starts], steps[0, starts], y[starts], steps[1, starts]], axis=1).astype(np.int64)


def _template(task: Task, out: View, x: View, y: View, plan: Words) -> None:
    """The items are rows. The usual steps have a loop each, so that they become vector code."""
    for row in range(task[FIRST], task[LAST]):
        run, done = plan, 0
        while done < out[WIDTH]:
            result, count = shift(row_of(out, row), done), run[_LENGTH]
            left, right = shift(row_of(x, row), run[_X_START]), shift(row_of(y, row), run[_Y_START])
            left_step, right_step, left_first, right_first = run[_X_STEP], run[_Y_STEP], left[0], right[0]
            if left_step == 1 and right_step == 1:
                for index in range(count):
                    result[index] = _function(left[index], right[index])
            elif left_step == 1 and right_step == 0:
                for index in range(count):
                    result[index] = _function(left[index], right_first)
            elif left_step == 0 and right_step == 1:
                for index in range(count):
                    result[index] = _function(left_first, right[index])
            else:
                for index in range(count):
                    result[index] = _function(left[index * left_step], right[index * right_step])
            run, done = shift(run, _RUN_WORDS), done + count


def _function(x: float32, y: float32) -> float32:
    """Each kernel has its own function under this name."""
    raise NotImplementedError


@cache
def kernel(name: str) -> Kernel:
    """The function is a global of the template's copy: Numba cannot cache a closure over a compiled function."""
    copy = FunctionType(_template.__code__, {**globals(), "_function": helper(_FUNCTIONS[name])})
    copy.__qualname__, copy.__annotations__ = name, _template.__annotations__
    return Kernel(copy)
