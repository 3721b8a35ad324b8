"""Rotary position encoding, and the published ways of stretching it over a longer context."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from engines.layers.parts import Constant


@dataclass(eq=False)
class Rotary:
    """With `pieces` and `block` as in `KeyValues`, head j of token t lies at position pieces · (t mod block) + j."""

    frequencies: Constant  # [head_dim / 2], in radians a position
    amplitude: float = 1.0
    pieces: int = 1
    block: int = 0


def frequencies(head_dim: int, theta: float) -> Tensor:
    return 1.0 / theta ** (torch.arange(0, head_dim, 2, dtype=torch.float32) / head_dim)


def rotary(head_dim: int, theta: float, *, pieces: int = 1, block: int = 0) -> Rotary:
    return Rotary(Constant(frequencies(head_dim, theta)), pieces=pieces, block=block)


def llama3_frequencies(plain: Tensor, factor: float, trained_length: int, low: float, high: float) -> Tensor:
    """Slow down the pairs that turn fewer than `low` times in training; keep those that turn over `high` times."""
    turns = trained_length * plain / (2 * math.pi)
    return torch.lerp(plain / factor, plain, ((turns - low) / (high - low)).clamp(0, 1))


def yarn_frequencies(
    head_dim: int, theta: float, factor: float, trained_length: int, slow: float, fast: float, whole_pairs: bool
) -> Tensor:
    """As `llama3_frequencies`, but the blend is linear in the pair's index instead of its turns."""
    first, last = (head_dim / 2 * math.log(trained_length / (2 * math.pi * turns), theta) for turns in (fast, slow))
    if whole_pairs:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, head_dim - 1)
    slowed = ((torch.arange(head_dim // 2) - first) / ((last - first) or 0.001)).clamp(0, 1)
    plain = frequencies(head_dim, theta)
    return torch.lerp(plain, plain / factor, slowed)


def yarn_amplitude(factor: float, weight: float = 1.0) -> float:
    return 1 + 0.1 * weight * math.log(max(factor, 1))
