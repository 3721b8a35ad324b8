"""Hands each of one thread's torch operations to a function."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import MethodType
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode


class Interceptor(TorchDispatchMode):
    def __init__(self, handle: Callable[[Any, Any, Any], Any]) -> None:
        """`handle` takes the operation, its arguments and its keywords. What it calls is not intercepted."""
        super().__init__()
        self._handle = handle
        if "torch._dynamo" in sys.modules:  # the model may use `torch.compile`, which would trace the handler
            vars(self)["__torch_dispatch__"] = MethodType(torch.compiler.disable(Interceptor.__torch_dispatch__), self)

    @contextmanager
    def listening(self) -> Iterator[None]:
        # Not `with self`, which also sets flags that every thread sees.
        _push_mode(self)
        try:
            yield
        finally:
            _pop_mode()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():  # TorchScript gets here with function modes still on
            return self._handle(func, args, kwargs or {})


def tensors_in(values: Sequence[Any]) -> list[Tensor]:
    nested = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
    return [item for item in nested if isinstance(item, Tensor)]
