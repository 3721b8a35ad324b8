"""A tensor's shadow has the tensor's shape, and a code for each number: its source, its position and its column.

A constant has no position, and its column is its place in the flattened tensor. An attention score has the MAP bit,
its query's position, and its key's position for a column.
"""

from typing import Any

import numpy as np

MAP = 1 << 62
TICK = 1 << 32  # one position later
NO_TIME, LATEST_TIME = -1, 0xFFE
WHOLE_ROW = TICK - 1  # the column of a sum or maximum over a row of scores
MOST_SOURCES = 1 << 18


def code(source: Any, time: Any, column: Any) -> Any:
    return source << 44 | (time + 1) << 32 | column


def source_of(codes: np.ndarray) -> np.ndarray:
    return codes >> 44 & MOST_SOURCES - 1


def time_of(codes: np.ndarray) -> np.ndarray:
    return (codes >> 32 & 0xFFF) - 1


def column_of(codes: np.ndarray) -> np.ndarray:
    return codes & TICK - 1


def has_scores(codes: np.ndarray) -> bool:
    return bool(codes.max() >= MAP)
