"""Arrays that kernels reach by address."""

import mmap

import numpy as np
from numpy.typing import DTypeLike

ALIGNMENT = 64


def aligned(count: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line. The system provides their pages only as they are touched."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype)


def mapped(size: int) -> np.ndarray:
    """Zero bytes straight from the system, resident only once touched and until dropped. The allocator's are not."""
    private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
    return np.frombuffer(mmap.mmap(-1, size, **private), np.uint8)


def address(array: np.ndarray) -> int:
    return array.ctypes.data


def round_up(count: int, multiple: int = ALIGNMENT) -> int:
    return -(-count // multiple) * multiple
