"""Matrices that stay in their safetensors file until a backend converts them, so that a load holds one at a time."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from torch.utils._pytree import tree_map_only

#: Runs a reader on the file, and fails if the checkpoint has changed since the load began.
Guarded = Callable[[Callable[[Path], Tensor]], Tensor]
_FLOATS = {"F32": torch.float32, "BF16": torch.bfloat16, "F16": torch.float16}
_DESCRIPTIONS = {"shape", "dtype", "itemsize", "ndim", "dim", "numel", "is_floating_point", "__len__"}


class Unread(Tensor):
    """It knows its shape and type, and can be transposed. Any other use reads it, each time."""

    read: Callable[[], Tensor]

    @staticmethod
    def like(meta: Tensor, read: Callable[[], Tensor]) -> Tensor:
        (unread := meta.as_subclass(Unread)).read = read
        return unread

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = (function.__self__ if function.__name__ == "__get__" else function).__name__
        if name in _DESCRIPTIONS or name == "T":
            with torch._C.DisableTorchFunctionSubclass():
                answer = function(*args)
            return cls.like(answer, lambda: args[0].read().T) if name == "T" else answer
        args, kwargs = tree_map_only(cls, lambda unread: unread.read(), (args, kwargs or {}))
        return function(*args, **kwargs)


def outline(path: Path, guarded: Guarded) -> dict[str, Tensor]:
    tensors = {}
    with safe_open(path, "pt", backend="pread") as file:
        for key in file.keys():  # noqa: SIM118
            if len(shape := (stored := file.get_slice(key)).get_shape()) == 2 and stored.get_dtype() in _FLOATS:
                meta = torch.empty(shape, dtype=_FLOATS[stored.get_dtype()], device="meta")
                tensors[key] = Unread.like(meta, partial(guarded, partial(_read, key)))
            else:
                tensors[key] = file.get_tensor(key)
    return tensors


def _read(key: str, path: Path) -> Tensor:
    with safe_open(path, "pt", backend="pread") as file:
        return file.get_tensor(key)
