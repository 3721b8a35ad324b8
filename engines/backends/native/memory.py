"""Arrays that kernels reach by address."""

import numpy as np
from numpy.typing import DTypeLike

ALIGNMENT = 64


def aligned(count: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line. The system provides their pages only as they are touched."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype)


def address(array: np.ndarray) -> int:
    return array.ctypes.data


def round_up(count: int, multiple: int = ALIGNMENT) -> int:
    return -(-count // multiple) * multiple
