"""Torch's operations in terms of a tape's few steps, by their names in ATen.

A spelling takes the writer and then ATen's arguments. It may call torch, which is recorded in turn. An operation
that torch itself defines by others needs none, and neither does an in-place form or a view.
"""

from engines.compiler.recording.spellings import loops, moves, pointwise, products, reductions  # noqa: F401
from engines.compiler.recording.spellings.table import SPELLINGS

__all__ = ["SPELLINGS"]
