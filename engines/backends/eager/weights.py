"""A matrix on a torch device."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from engines.backends.quantize import quantize

_SLICE = 1 << 20  # weights converted at a time, so that the float copy stays small and in cache


class FloatWeights:
    def __init__(self, weight: Tensor, device: torch.device, dtype: torch.dtype) -> None:
        self._weight = weight.to(device, dtype, copy=True, memory_format=torch.contiguous_format)

    def rows(self, index: Tensor) -> Tensor:
        return self._weight[index].float()

    def project(self, x: Tensor) -> Tensor:
        return functional.linear(x.to(self._weight.dtype), self._weight).float()


class BorrowedWeights:
    """Reads float32 weights where they lie, so a network can be tried out without a second copy."""

    def __init__(self, tensors: Sequence[Tensor], device: torch.device) -> None:
        self._tensors = [tensor.to(device, torch.float32) for tensor in tensors]

    def rows(self, index: Tensor) -> Tensor:
        return self._tensors[0][index]  # any others are padding

    def project(self, x: Tensor) -> Tensor:
        return torch.cat([functional.linear(x, tensor) for tensor in self._tensors], dim=1)


class Int8Weights:
    """Saves memory, not time: the weights are widened again for every product."""

    def __init__(self, weight: Tensor, device: torch.device) -> None:
        self._outputs, self._inputs = weight.shape
        self._slice = max(1, _SLICE // self._inputs)
        steps, scales = zip(*map(quantize, weight.split(self._slice)), strict=True)
        self._steps, self._scales = torch.cat(steps).to(device), torch.cat(scales).to(device)

    def rows(self, index: Tensor | slice) -> Tensor:
        return self._steps[index].float().mul_(self._scales[index, :, None]).flatten(1)[:, : self._inputs]

    def project(self, x: Tensor) -> Tensor:
        starts = range(0, self._outputs, self._slice)
        return torch.cat([functional.linear(x, self.rows(slice(at, at + self._slice))) for at in starts], dim=1)
