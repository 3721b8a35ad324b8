"""Scalar functions without branches or library calls, so that loops over them become vector code."""

import math

import numpy as np
from numpy import float32

from engines.backends.native.compiler import Floats, helper, reduction
from engines.backends.native.intrinsics import bits_of, float_from, hardware_half, larger_int32
from engines.backends.native.target import HAS_HALF

ZERO, HALF, ONE, TWO = map(float32, (0, 0.5, 1, 2))
#: Adding this to a float below 2²² leaves the nearest integer in its lowest bits.
ROUNDER = float32(1.5 * 2**23)
_LOG2_E, _LN2_HIGH = float32(1 / math.log(2)), float32(355 / 512)
_LN2_LOW = float32(math.log(2) - 355 / 512)
_EXP_LOWEST, _EXP_HIGHEST = float32(-87), float32(88)
_HALF_MAX = float32(65504)

# Highest power first.
_EXP_SERIES = tuple(float32(1 / math.factorial(power)) for power in range(7, -1, -1))
_ATANH_SERIES = tuple(float32(1 / power) for power in range(13, 0, -2))
_TANH_SERIES, _TANH_SERIES_END = tuple(map(float32, (62 / 2835, -17 / 315, 2 / 15, -1 / 3, 1))), float32(0.3)
# Abramowitz and Stegun, formula 7.1.26: erfc to within 1.5e-7.
_ERFC_SERIES = tuple(map(float32, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0)))
_ERFC_SCALE = float32(0.3275911 / math.sqrt(2))
_TANH_LINEAR, _TANH_CUBIC = float32(math.sqrt(8 / math.pi)), float32(math.sqrt(8 / math.pi) * 0.044715)


@helper
def limited(x: float32, lowest: float32, highest: float32) -> float32:
    """NaN stays NaN."""
    x = lowest if x < lowest else x
    return highest if x > highest else x


@helper
def index_below(x: float32, end: int) -> int:
    """An index that is safe to read at, whatever the number."""
    return int(min(x, float32(end - 1))) if x > ZERO else 0


@helper
def _polynomial(x: float32, coefficients: tuple[float32, ...]) -> float32:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@helper
def exp(x: float32) -> float32:
    bounded = limited(x, _EXP_LOWEST, _EXP_HIGHEST)
    rounded = bounded * _LOG2_E + ROUNDER
    doublings = rounded - ROUNDER
    rest = bounded - doublings * _LN2_HIGH - doublings * _LN2_LOW
    result = _polynomial(rest, _EXP_SERIES) * float_from((bits_of(rounded) + 127) << 23)
    return ZERO if x < _EXP_LOWEST else result


@helper
def silu(x: float32) -> float32:
    return x / (ONE + exp(-x))


@helper
def tanh(x: float32) -> float32:
    near_zero = x * _polynomial(x * x, _TANH_SERIES)  # where the other form would lose its digits
    return near_zero if abs(x) < _TANH_SERIES_END else ONE - TWO / (exp(TWO * x) + ONE)


@helper
def gelu(x: float32) -> float32:
    tail = HALF * _polynomial(ONE / (ONE + _ERFC_SCALE * abs(x)), _ERFC_SERIES) * exp(-HALF * x * x)
    return x * (tail if x < ZERO else ONE - tail)


@helper
def gelu_tanh(x: float32) -> float32:
    return x / (ONE + exp(-x * (_TANH_LINEAR + _TANH_CUBIC * x * x)))


@helper
def relu(x: float32) -> float32:
    return ZERO if x < ZERO else x


@helper
def softplus(x: float32) -> float32:
    small = exp(-abs(x))
    ratio = small / (TWO + small)  # log(1 + small) = 2 atanh(ratio)
    return relu(x) + TWO * ratio * _polynomial(ratio * ratio, _ATANH_SERIES)


@helper
def half_bits(x: float32) -> int:
    """The nearest float16; a number too large for one becomes the largest."""
    x = limited(x, -_HALF_MAX, _HALF_MAX)
    if HAS_HALF:
        return hardware_half(x)
    magnitude = bits_of(abs(x) * float32(2.0**-112))
    return np.uint16((magnitude + 0xFFF + (magnitude >> 13 & 1)) >> 13 | bits_of(x) >> 16 & 0x8000)  # type: ignore


@helper
def ordered_bits(bits: int) -> int:
    """Maps a float's bits to an integer that sorts as the float does, and back."""
    return np.int32(bits ^ (bits >> 31 & 0x7FFF_FFFF))  # type: ignore[return-value]


@helper
def largest(x: Floats, count: int) -> float32:
    best = ordered_bits(bits_of(x[0]))
    for index in range(count):
        best = larger_int32(best, ordered_bits(bits_of(x[index])))
    return float_from(ordered_bits(best))


@helper
def largest_magnitude(x: Floats, count: int) -> float32:
    """NaN if there is one."""
    best = np.int32(0)
    for index in range(count):
        best = larger_int32(best, bits_of(x[index]) & 0x7FFF_FFFF)
    return float_from(best)


@reduction
def total_of(x: Floats, count: int) -> float32:
    total = ZERO
    for index in range(count):
        total += x[index]
    return total


@reduction
def squared_distance(x: Floats, count: int, centre: float32) -> float32:
    total = ZERO
    for index in range(count):
        total += (x[index] - centre) * (x[index] - centre)
    return total
