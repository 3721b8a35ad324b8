"""The int8 format that both backends use: a bfloat16 scale for every 64 inputs of every output."""

import torch
from torch import Tensor

from engines.layers import Constant, Matrix, Wiring, parts_of

GROUP = 64
_BYTES_PER_WEIGHT = {"float32": 4, "bfloat16": 2, "int8": 1 + 2 / GROUP}


def quantize(weight: Tensor) -> tuple[Tensor, Tensor]:
    """[out, in] as int8 [out, groups, GROUP] and bfloat16 scales [out, groups]. The last group is padded with zeros."""
    groups = torch.nn.functional.pad(weight.float(), (0, -weight.shape[1] % GROUP)).unflatten(1, (-1, GROUP))
    # Dividing by the scale as it is stored makes its own rounding cost nothing.
    scales = (groups.abs().amax(dim=2) / 127).to(torch.bfloat16)
    steps = groups / scales.float().clamp(min=torch.finfo(torch.float32).tiny)[..., None]
    return steps.round_().clamp_(-127, 127).to(torch.int8), scales


def precision_of(matrix: Matrix, precision: str) -> str:
    return "float32" if matrix.exact else precision


def weight_bytes(network: Wiring, precision: str) -> int:
    total = 0.0
    for part in parts_of(network):
        if isinstance(part, Matrix):
            total += part.outputs * part.inputs * _BYTES_PER_WEIGHT[precision_of(part, precision)]
        elif isinstance(part, Constant):
            total += part.tensor.nbytes
    return int(total)
