"""Operations that move numbers about."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from engines.compiler.recording.spellings.table import SPELLINGS, spells
from engines.compiler.recording.writer import Indices, Writer, plainly

SPELLINGS["clone"] = lambda writer, x, **_: writer.copy(x)
SPELLINGS["copy_"] = lambda writer, target, x, non_blocking=False: writer.write(target, x)
SPELLINGS["fill_"] = lambda writer, target, x: writer.write(target, x)
SPELLINGS["zero_"] = lambda writer, target: writer.write(target, 0)
SPELLINGS["stack"] = lambda writer, parts, axis=0: torch.cat([part.unsqueeze(axis) for part in parts], axis)
SPELLINGS["index_select"] = lambda writer, x, axis, index: _index(writer, x, _along(x, axis, index.reshape(-1)))
SPELLINGS["index_copy_"] = lambda writer, x, axis, index, y: _put(writer, x, _along(x, axis, index), y)
SPELLINGS["index_fill_"] = lambda writer, x, axis, index, y: _put(writer, x, _along(x, axis, index), y)


@spells("_to_copy")
def _cast(writer: Writer, x: Tensor, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    if dtype == torch.bool:
        return x != 0
    whole = dtype and x.is_floating_point() and not (dtype.is_floating_point or dtype.is_complex)
    if dtype and dtype.is_complex and not x.is_complex():
        return torch.complex(x, torch.zeros_like(x))
    return writer.copy(x.trunc() if whole else x, dtype)


@spells("cat")
def _cat(writer: Writer, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return writer.cat([part for part in parts if part.shape != (0,)] or parts, axis)


@spells("repeat")
def _repeat(writer: Writer, x: Tensor, counts: Sequence[int]) -> Tensor:
    sizes = [1] * (len(counts) - x.dim()) + list(x.shape)
    spread = x.reshape([n for size in sizes for n in (1, size)]).expand([n for count in counts for n in (count, -1)])
    return writer.copy(spread).view([count * size for count, size in zip(counts, sizes, strict=True)])


@spells("constant_pad_nd")
def _pad(writer: Writer, x: Tensor, amounts: Sequence[int], value: float = 0) -> Tensor:
    for back, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
        if before or after:
            shapes = ([*x.shape[:-back], max(n, 0), *x.shape[x.dim() - back + 1 :]] for n in (before, after))
            first, last = (x.new_full((), value).expand(shape) for shape in shapes)
            x = torch.cat([first, x, last], -back).narrow(-back, max(-before, 0), x.shape[-back] + before + after)
    return x


@spells("roll")
def _roll(writer: Writer, x: Tensor, shifts: Sequence[int], axes: Sequence[int] = ()) -> Tensor:
    if not axes:
        return x.flatten().roll(list(shifts), [0]).view(x.shape)
    for shift, axis in zip(shifts, axes, strict=True):
        x = torch.cat(x.tensor_split([-shift % x.shape[axis]], axis)[::-1], axis)
    return x


@spells("flip")
def _flip(writer: Writer, x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        x = x.index_select(axis, torch.arange(x.shape[axis] - 1, -1, -1, device=x.device))
    return x


@spells("embedding")
def _embedding(writer: Writer, table: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return table[indices]


@spells("index")
def _index(writer: Writer, x: Tensor, indices: Indices) -> Tensor:
    rows = indices[0]
    if len(indices) == 1 and rows is not None and rows.dtype != torch.bool and x.dim() <= 2 and not writer.storage(x):
        return writer.lookup(x.reshape(len(x), -1), rows).view(*rows.shape, *x.shape[1:])
    indices = _decided(writer, indices)
    if not writer.storage(x):
        return torch.ops.aten.index(x, indices)
    return writer.index(x, indices)


@spells("index_put_", "_index_put_impl_")
def _put(writer: Writer, x: Tensor, indices: Indices, y: Any, accumulate: bool = False, unsafe: bool = False) -> Tensor:
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.dtype == torch.bool and np.shape(y) == () and not accumulate:
        return writer.write(x, torch.where(mask.view(*mask.shape, *[1] * (x.dim() - mask.dim())), y, x))
    indices = _decided(writer, indices)
    if not accumulate:
        return writer.put(x, indices, y)
    if len(indices) != 1:
        raise writer.refusal("it accumulates by several indices at once")
    return _index_add(writer, x, 0, indices[0], y)


@spells("index_add_")
def _index_add(writer: Writer, x: Tensor, axis: int, index: Tensor, y: Tensor, alpha: float = 1) -> Tensor:
    """An index may repeat, so each round adds the first of those that are left."""
    index = writer.decided(index)
    with plainly():
        places, left = index.cpu().numpy(), np.arange(len(index))
    while len(left):
        firsts = np.sort(np.unique(places[left], return_index=True)[1])
        chosen, left = torch.tensor(left[firsts], device=x.device), np.delete(left, firsts)
        total = x.index_select(axis, index[chosen]).add(y.index_select(axis, chosen), alpha=alpha)
        writer.put(x, _along(x, axis, index[chosen]), total)
    return x


for _name in ("index_put", "index_add", "index_copy", "index_fill"):
    SPELLINGS[_name] = lambda writer, x, *args, _name=_name, **kwargs: SPELLINGS[f"{_name}_"](
        writer, writer.copy(x), *args, **kwargs
    )


@spells("gather")
def _gather(writer: Writer, x: Tensor, axis: int, index: Tensor, **_: Any) -> Tensor:
    if not writer.storage(index):
        grids = torch.meshgrid(*(torch.arange(size, device=x.device) for size in index.shape), indexing="ij")
        return writer.index(x, [index if other == axis % x.dim() else grid for other, grid in enumerate(grids)])
    x = x[tuple(slice(None if other == axis % x.dim() else size) for other, size in enumerate(index.shape))]
    return writer.pick(x.movedim(axis, -1), index.movedim(axis, -1)).movedim(-1, axis)


@spells("scatter")
def _scatter(writer: Writer, x: Tensor, axis: int, index: Tensor, y: Any, reduce: str | None = None) -> Tensor:
    """As a comparison with each place, so that the index may depend on the tokens."""
    if reduce not in (None, "add") or index.shape[axis] > 64:
        raise writer.refusal("it scatters more than a few values to a row, or multiplies as it does")
    x, index = x.movedim(axis, -1), index.movedim(axis, -1)
    places = torch.arange(x.shape[-1], device=x.device)
    for slot in range(index.shape[-1]):
        value = y.movedim(axis, -1)[..., slot, None] if isinstance(y, Tensor) else y
        x = torch.where(index[..., slot, None] == places, x + value if reduce else value, x)
    return x.movedim(-1, axis)


SPELLINGS["scatter_add"] = lambda writer, x, axis, index, y: _scatter(writer, x, axis, index, y, "add")


def _along(x: Tensor, axis: int, index: Tensor) -> Indices:
    return [*[None] * (axis % x.dim()), index]


def _decided(writer: Writer, indices: Indices) -> list[Any]:
    """Constants, with each mask as the places where it is true."""
    constants = [index if index is None else writer.decided(index) for index in indices]
    masks = [index is not None and index.dtype == torch.bool for index in constants]
    return [x for index, mask in zip(constants, masks, strict=True) for x in (torch.where(index) if mask else [index])]  # type: ignore[arg-type]
