"""Holds a torch module's shapes against a checkpoint's. They can be found without allocating its weights."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from engines.files.checkpoints import plain_key

_LONGEST_PREFIX = 3
Shapes = dict[str, tuple[int, ...]]


class Outline(NamedTuple):
    shapes: Shapes
    ties: list[list[str]]  # keys that share one tensor


class _Weightless(TorchFunctionMode):
    """Layers get their weights from `torch.empty`. Those stay on the meta device, and are never filled or moved."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        first = args[0] if args else kwargs.get("tensor")
        in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if isinstance(first, Tensor) and first.is_meta and (in_place or name in ("to", "cpu", "cuda")):
            return first
        return func(*args, **kwargs | ({"device": "meta"} if func is torch.empty else {}))


def outline(build: Callable[[], torch.nn.Module]) -> Outline:
    try:
        with torch.device("meta"), _Weightless():
            module = build()
    except (NotImplementedError, RuntimeError) as error:
        if "meta" not in str(error).lower():
            raise
        with _Weightless():  # it reads a number that it has computed
            module = build()
    return outline_of(module)


def outline_of(module: torch.nn.Module) -> Outline:
    state = {plain_key(key): x for key, x in module.state_dict(keep_vars=True).items() if isinstance(x, Tensor)}
    sharing: dict[tuple[int, tuple[int, ...]], list[str]] = {}
    for key, tensor in state.items():
        sharing.setdefault((tensor.data_ptr() or id(tensor), tensor.shape), []).append(key)
    return Outline({key: tuple(x.shape) for key, x in state.items()}, [keys for keys in sharing.values() if keys[1:]])


def misfits(own: Outline, tensors: Mapping[str, Tensor]) -> list[tuple[float, str]]:
    """Each difference with its weight, which is less for a tensor that is nearer to fitting."""
    tied = {key for keys in own.ties if tensors.keys() & keys for key in keys}
    found = [
        (1.0, f"{key} {list(own.shapes[key])} is missing")
        for key in own.shapes
        if key not in tensors and key not in tied
    ]
    for key, tensor in tensors.items():
        if (shape := own.shapes.get(key)) is None:
            found += [] if is_mask(tensor) else [(1.0, f"{key} {list(tensor.shape)} is unexpected")]
        elif shape != tuple(tensor.shape):
            wrong = sum(a != b for a, b in zip(shape, tensor.shape, strict=False)) or 1
            found.append((0.2 * wrong, f"{key} is {list(tensor.shape)}, not {list(shape)}"))
    for keys in own.ties:
        first, *others = [key for key in keys if key in tensors] or [""]
        found += [
            (0.1, f"{key} should be tied to {first}, but differs")
            for key in others
            if not _same(tensors[first], tensors[key])
        ]
    return found


def prefixes(keys: Collection[str]) -> list[str]:
    """What a wrapper may have put before every key. The first is empty."""
    parts = next(iter(keys), "").split(".")[:-1][:_LONGEST_PREFIX]
    each = ["".join(f"{part}." for part in parts[:count]) for count in range(len(parts) + 1)]
    return [prefix for prefix in each if all(key.startswith(prefix) for key in keys)]


def is_mask(tensor: Tensor) -> bool:
    """Attention written by hand saves its causal mask, and the number that it fills in."""
    if tensor.numel() == 1:
        return float(tensor) <= -1e4
    square = tensor.dim() > 1 and tensor.numel() == tensor.shape[-1] ** 2
    return square and torch.equal(tensor, torch.ones_like(tensor).tril())


def block_counts(shapes: Mapping[str, Any]) -> set[int]:
    """How long each numbered list of layers is."""
    members = {(key[: match.start()], match[0]) for key in shapes for match in re.finditer(r"\d+(?=\.|$)", key)}
    return set(Counter(parent for parent, _ in members).values())


def _same(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and (first.data_ptr() == second.data_ptr() or torch.equal(first, second))
