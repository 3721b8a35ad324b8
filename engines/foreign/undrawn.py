"""Builds a model without drawing the random weights that its checkpoint replaces, which takes seconds."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from engines.compiler.recording.constants import storage_of
from engines.compiler.recording.dispatch import Interceptor, tensors_in

_DRAWS = torch.ops.aten.uniform_, torch.ops.aten.normal_


class _DrawsMatter(BaseException):
    """Not an Exception, so that the model's code does not catch it."""


def build_undrawn(build: Callable[[], Any]) -> Any:
    """If anything but a saved weight could depend on a draw, `build` runs again, plainly."""
    undrawn: dict[int, StorageWeakRef] = {}

    def handle(func: Any, args: Any, kwargs: Any) -> Any:
        if func.overloadpacket in _DRAWS:
            undrawn[storage_of(args[0])] = StorageWeakRef(args[0].untyped_storage())
            return args[0]
        read = tensors_in(
            [*args[func.is_view or (func._schema.is_mutable and "out" not in kwargs) :], *kwargs.values()]
        )
        if torch.Tag.nondeterministic_seeded in func.tags or any(x.is_sparse or storage_of(x) in undrawn for x in read):
            raise _DrawsMatter
        return func(*args, **kwargs)

    with suppress(_DrawsMatter):
        with Interceptor(handle).listening():
            built = build()
        saved = built.state_dict().values() if isinstance(built, torch.nn.Module) else ()
        replaced = {
            storage_of(x) for x in saved if isinstance(x, torch.Tensor) and x.nbytes == x.untyped_storage().nbytes()
        }
        if all(storage in replaced or memory.expired() for storage, memory in undrawn.items()):
            return built
    return build()
