"""Compiles kernels to C functions on first use, and keeps them in Numba's disk cache."""

import hashlib
import inspect
import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numba
from numba import types

log = logging.getLogger(__name__)

# A kernel's parameters are one machine word each: an `int`, or one of these pointers.
Floats = Annotated[Any, types.CPointer(types.float32)]
Words = Annotated[Any, types.CPointer(types.int64)]

# Fused multiply-adds, and nothing that would let a NaN go unnoticed.
_EXACT = {"contract"}
_REORDERED = {"contract", "reassoc", "nsz"}
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_compiling = threading.Lock()

# Numba notices a change only in a kernel's own file, so the names in its cache carry a digest of them all.
_SOURCES = [*sorted(Path(__file__).parent.rglob("*.py")), Path(__file__).parent.with_name("quantize.py")]
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def helper(function: Callable[..., Any]) -> Any:
    """A function for kernels to call, which is inlined into them."""
    return numba.njit(function, forceinline=True, fastmath=_EXACT, no_cpython_wrapper=True, **_OPTIONS)


def reduction(function: Callable[..., Any]) -> Any:
    """A helper whose sum may be spread over vector lanes. The order then depends on the length alone."""
    return numba.njit(function, forceinline=True, fastmath=_REORDERED, no_cpython_wrapper=True, **_OPTIONS)


class Kernel:
    """Decorates a function whose annotations give its C signature. A model pays only for the kernels it uses."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._compiled: Any = None
        function.__qualname__ += f"_{_DIGEST}"
        annotations = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
        self.arity = len(annotations)
        self._signature = types.void(*(types.int64 if kind is int else kind.__metadata__[0] for kind in annotations))

    @property
    def address(self) -> int:
        with _compiling:
            if self._compiled is None:
                try:
                    self._compiled = self._compile(cache=True)
                except Exception as error:  # a read-only or damaged cache must cost only time
                    self._compiled = self._compile(cache=False)
                    log.warning("A kernel is not cached (%s). Set NUMBA_CACHE_DIR to an empty, writable folder.", error)
        return self._compiled.address

    def _compile(self, cache: bool) -> Any:
        return numba.cfunc(self._signature, cache=cache, fastmath=_EXACT, **_OPTIONS)(self._function)
