"""Mixers that weigh earlier positions with fixed weights, channel by channel."""

from dataclasses import dataclass

import torch
from torch import Tensor

from engines.layers.ops import Ops, Rows
from engines.layers.parts import Carry, Constant, History


def taps_by_lag(kernel: Tensor) -> Tensor:
    """A causal depthwise Conv1d kernel [width, 1, K] as [K, width], where row j meets the input j positions back."""
    return kernel[:, 0].float().flip(1).T


@dataclass
class ShortConvolution:
    taps: Constant
    carry: Carry

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        return ops.convolve(x, self.carry, self.taps)


def short_convolution(kernel: Tensor) -> ShortConvolution:
    width, _, length = kernel.shape
    return ShortConvolution(Constant(taps_by_lag(kernel)), Carry(length - 1, width))


@dataclass
class HistoryMixer:
    """A convolution as long as the context plus a position-by-position matrix, over one shared history."""

    taps: Constant  # [context, width]
    mixing: Constant  # [heads, context, context]
    gain: Constant  # [width], on the matrix's share
    history: History

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        return ops.mix_history(x, self.history, self.taps, self.mixing, self.gain)


def monarch_matrix(left: Tensor, right: Tensor) -> Tensor:
    """Two factors [p, p, p] as the matrix [p², p²] with Q[ap + i, bp + j] = left[i, j, a] · right[a, b, j]."""
    side = len(left) ** 2
    return torch.einsum("ija,abj->aibj", left.float(), right.float()).reshape(side, side)
