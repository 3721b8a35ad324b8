"""The CPU that Numba compiles for, and the sizes that follow from it."""

from numba.core.registry import cpu_target

_triple, _, _features = cpu_target.target_context.codegen().magic_tuple()
FEATURES = frozenset(feature[1:] for feature in _features.split(",") if feature.startswith("+"))
IS_X86 = _triple.startswith("x86_64")
IS_ARM = _triple.startswith(("aarch64", "arm64"))
HAS_HALF = IS_ARM or "f16c" in FEATURES
CACHE_LINE = 64

#: Outputs that lie side by side in a packed matrix: two vector registers, or four of 128 bits.
PANEL = 32 if "avx512bw" in FEATURES else 16
#: Rows multiplied at once; their sums must fit in the vector registers.
FLOAT_TILE = 6 if IS_ARM or "avx" in FEATURES else 2
INT8_TILE = 4 if IS_ARM or "avx2" in FEATURES else 2
