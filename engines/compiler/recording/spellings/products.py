"""Matrix products, fused attention and convolutions."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from engines.compiler.recording.spellings.pointwise import dropout
from engines.compiler.recording.spellings.table import SPELLINGS, spells
from engines.compiler.recording.tape import CAUSAL
from engines.compiler.recording.writer import Writer


@spells("matmul", "mm", "bmm", "mv", "dot")
def _matmul(writer: Writer, a: Tensor, b: Tensor) -> Tensor:
    if a.is_complex():
        return torch.complex(a.real @ b.real - a.imag @ b.imag, a.real @ b.imag + a.imag @ b.real)
    if b.dim() == 1:
        return _matmul(writer, a, b[:, None]).squeeze(-1)
    if a.dim() == 1:
        return _matmul(writer, a[None], b).squeeze(-2)
    return writer.matmul(a, b) if writer.storage(a) else writer.matmul(b.mT, a.mT).mT


@spells("linear")
def _linear(writer: Writer, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y = x @ weight.t()
    return y if bias is None else y + bias


@spells("addmm", "baddbmm", "addmv")
def _add_product(writer: Writer, x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    product = a @ b if alpha == 1 else a @ b * alpha
    return product.add(x, alpha=beta) if beta else product


@spells("_grouped_mm")
def _grouped_product(writer: Writer, x: Tensor, weights: Tensor, ends: Tensor, *_: Any) -> Tensor:
    spans = pairwise([0, *writer.decided(ends).tolist()])
    return torch.cat([x[start:end] @ weights[group] for group, (start, end) in enumerate(spans) if end > start])


@spells("scaled_dot_product_attention")
def _attention(
    writer: Writer,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    chance: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    dropout(writer, query, chance, True)
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    if mask is not None and is_causal and not writer.storage(mask):
        later = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool, device=mask.device).triu(1)
        mask = mask.masked_fill(later, False if mask.dtype == torch.bool else -math.inf)
    # Code often calls this from one line while the text is short, and from another with a mask once it is long.
    writer.at_any_site = True
    try:
        scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
        masking = mask if mask is not None else CAUSAL if is_causal else 0.0
        scores = writer.emit("map", "mask", [scores, masking], writer.hollow(scores.shape, scores.dtype))
        return scores.softmax(-1) @ value
    finally:
        writer.at_any_site = False


@spells("conv1d")
def _convolve(
    writer: Writer,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] | str = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
) -> Tensor:
    length, span = x.shape[-1], (weight.shape[2] - 1) * dilation[0] + 1
    if isinstance(padding, str):
        padding = ((span - 1) // 2, span // 2) if padding == "same" else (0,)
    windows = functional.pad(x, (padding[0], padding[-1])).unfold(-1, span, stride[0])[..., :: dilation[0]]
    surplus, windows = windows.shape[-2] - length, windows[..., :length, :].movedim(-3, -1)  # [B, T, taps, channels]
    if weight.shape[:2] == (groups, 1):
        y = (windows * weight[:, 0].T).sum(-2)
    else:
        pairs = zip(windows.chunk(groups, -1), weight.chunk(groups), strict=True)
        y = torch.cat([part.flatten(-2) @ taps.mT.flatten(1).T for part, taps in pairs], -1)
    y = (y if bias is None else y + bias).mT
    if surplus <= 0:
        return y
    # A causal model pads both sides and drops these.
    reason = "it keeps outputs of a convolution that lie past the last token"
    return torch.cat([y, writer.unusable(reason, (*y.shape[:-1], surplus), y.dtype)], -1)


SPELLINGS["outer"] = lambda writer, x, y: x[:, None] * y
