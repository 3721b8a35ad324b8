"""Intercepts every torch operation of a forward pass.

What does not depend on the ids is simply computed, so masks and rotary tables become constants however they are
spelled. The rest goes to the tape.
"""

import math
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from engines.compiler.recording import stand_ins
from engines.compiler.recording.constants import Constants
from engines.compiler.recording.dispatch import Interceptor, tensors_in
from engines.compiler.recording.sites import as_refusal
from engines.compiler.recording.snapshot import Snapshot
from engines.compiler.recording.spellings import SPELLINGS
from engines.compiler.recording.tape import Tape, Top
from engines.compiler.recording.writer import Writer, plainly
from engines.compiler.refusal import Refusal
from engines.compiler.subject import Subject

#: Gives the choices to force on a top-k of (size, count).
Forcing = Callable[[int, int], Sequence[int]]
LOOKS_AT_DATA = "its Python code looks at a value that depends on the tokens"
_READ_MEMORY = {Tensor.tolist, Tensor.numpy, Tensor.data_ptr, Tensor.__array__, Tensor.__dlpack__}
_READ_VALUES = {"_local_scalar_dense", "nonzero", "equal", "allclose", "masked_select", "_assert_async"}
_ALIASES = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
_FROM_SHAPE = {"zeros", "ones", "full", "empty", "new_zeros", "new_ones", "new_full", "new_empty"}
_LIKE = {"zeros_like", "ones_like", "full_like", "empty_like"}
_LARGEST_CONSTANT = 1 << 26
MOST_STEPS = 40_000


class TooLarge(Refusal):
    """The pass would take too much memory or time at this length."""


class TooManySteps(TooLarge):
    """Mostly from a Python loop over time."""


class _Unknown(Refusal):
    """An operation has no spelling."""


def record(subject: Subject, length: int, forcing: Forcing, short: Tape | None = None) -> Tape:
    """With `short`, only the shapes and constants of the result mean anything. The model is left as it was."""
    snapshot = Snapshot(subject.module)
    constants = Constants(snapshot.storages)
    writer = _Recorder(length, short, constants, sys._getframe(), subject.device)
    writer.forcing, writer.watchers = forcing, (constants.before_change, snapshot.before_change)
    writer.largest = max(_LARGEST_CONSTANT, 0, *(weight.numel() for weight in subject.module.parameters()))
    with torch.inference_mode():  # in which a composite operation, such as `linear`, arrives whole
        try:
            ids = writer.emit("ids", None, [], writer.hollow((1, length), torch.int64))
            with stand_ins.standing_in(subject.module, writer), _MemoryGuard(writer), writer.listening():
                logits = subject.logits(ids)
            if not writer.storage(logits):
                raise Refusal("its logits are computed outside torch's operations, or do not depend on the ids")
            writer.copy(logits)
        except Exception as error:
            raise writer.first_refusal or as_refusal(error, f"recording it on {length:,} tokens") from None
        finally:
            snapshot.restore()
    if writer.first_refusal:  # the model's code caught it
        raise writer.first_refusal
    return writer.tape


class _MemoryGuard(TorchFunctionMode):
    """Catches the calls that read a tensor's memory without an operation. It also keeps `nn` off its fused paths."""

    def __init__(self, recorder: "_Recorder") -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _READ_MEMORY and (storage := self._recorder.storage(args[0])):
            if not storage.tops:
                raise self._recorder.noted(self._recorder.refusal(LOOKS_AT_DATA))
            self._recorder.tape.routers |= storage.tops
        return func(*args, **kwargs or {})


class _Recorder(Writer):
    forcing: Forcing
    watchers: Sequence[Callable[[Tensor], None]]
    largest: int
    first_refusal: Refusal | None = None
    _depth = 0

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.listening = Interceptor(self._handle).listening

    def noted(self, refusal: Refusal) -> Refusal:
        self.first_refusal = self.first_refusal or refusal
        return refusal

    def top(self, x: Tensor, count: int) -> Tensor:
        """Its indices are real and forced, the same for every token, so that code which routes by them can run."""
        top = Top(len(self.tape.steps), x.shape[-1], count)
        with plainly():
            choices = torch.tensor(self.forcing(top.size, count), device=self.device).repeat(*x.shape[:-1], 1)
        self.claim(choices).tops = frozenset([top])
        return self.emit("top", None, [x], choices)

    def _handle(self, func: Any, args: Any, kwargs: Any) -> Any:
        name, tensors = func.overloadpacket.__name__, tensors_in([*args, *kwargs.values()])
        storages = [storage for storage in map(self.storage, tensors) if storage]
        self._depth += 1
        try:
            if len(self.tape.steps) > MOST_STEPS:
                raise TooManySteps(f"it takes more than {MOST_STEPS:,} operations")
            if not storages or name in _FROM_SHAPE or name in _LIKE:
                return self._compute(func, name, args, kwargs)
            if self._depth == 1 and all(storage.tops for storage in storages):
                return self._on_choices(func, name, args, kwargs, frozenset().union(*(x.tops for x in storages)))
            try:
                return self._spell(func, name, args, kwargs)
            except _Unknown as unknown:
                return self._set_aside(unknown, func, args, kwargs)
        except Refusal as refusal:
            raise self.noted(refusal) if self._depth == 1 else refusal from None
        finally:
            self._depth -= 1

    def _compute(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        if self.short and _expected_size(name, args) > self.largest:
            raise TooLarge("it builds too large a table", self.refusal("").where)
        if func._schema.is_mutable:
            for tensor in tensors_in([kwargs.get("out", args[0])]):
                for watcher in self.watchers:
                    watcher(tensor)
        if torch.Tag.nondeterministic_seeded in func.tags:
            return self._spell(func, name, args, kwargs)
        return func(*args, **kwargs)

    def _on_choices(self, func: Any, name: str, args: Any, kwargs: Any, tops: frozenset[Top]) -> Any:
        """An operation on forced choices is both recorded and computed. If it cannot be recorded, it routes."""
        recorded = None
        with suppress(Refusal):
            recorded = self._spell(func, name, args, kwargs)
        real = self._compute(func, name, args, kwargs | ({"stable": True} if "stable" in kwargs else {}))
        if recorded is None:
            self.tape.routers |= tops
        for result, hollow in zip(tensors_in([real]), tensors_in([recorded]), strict=False):
            if not self.storage(result):
                self.claim(result)
                self.emit("copy", None, [hollow], result)
            self.storage(result).tops = tops  # type: ignore[union-attr]
        return real

    def _spell(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        with self.listening():
            if "out" in kwargs:
                rest = {key: value for key, value in kwargs.items() if key != "out"}
                return self.write(kwargs["out"], func.overloadpacket(*args, **rest))
            if spelling := SPELLINGS.get(name):
                return spelling(self, *args, **kwargs)
            if name.endswith("_") and name[:-1] in SPELLINGS:
                return self.write(args[0], SPELLINGS[name[:-1]](self, *args, **kwargs))
            if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        if func.is_view or name in _ALIASES or torch.Tag.inplace_view in func.tags:
            return self._alias(func, name, args, kwargs)
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise self.refusal("it draws random numbers")
        if name in _READ_VALUES:
            raise self.refusal(LOOKS_AT_DATA)
        raise _Unknown(*self.refusal(f"the compiler does not know `{name}`").args)

    def _set_aside(self, unknown: Refusal, func: Any, args: Any, kwargs: Any) -> Any:
        """The logits may not need its result, as with a loss. Only the shapes must be right."""
        if self._depth > 1 or func._schema.is_mutable:
            raise unknown
        try:
            args, kwargs = tree_map_only(Tensor, lambda x: torch.empty_like(x, device="meta"), (args, kwargs))
            shaped = func(*args, **kwargs)
        except Exception:  # the shapes depend on the numbers
            raise unknown from None
        return tree_map_only(Tensor, lambda x: self.unusable(unknown.reason, x.shape, x.dtype), shaped)

    def _alias(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        x = args[0]
        if name == "_conj" or (name == "view" and isinstance(args[1], torch.dtype)):
            raise self.refusal("it reads a tensor's bits as another type")
        if name == "view_as_complex" and self.short:
            return self.hollow(x.shape[:-1], x.dtype.to_complex(), self.storage(x).origin)  # type: ignore[union-attr]
        try:
            return func(*args, **kwargs)
        except RuntimeError:  # a hollow tensor is not always laid out as the real one would be
            return func(self.copy(x), *args[1:], **kwargs)


def _expected_size(name: str, args: Any) -> int:
    """Of a constant that is about to be made, if it is one of the kinds that can grow with the length's square."""
    if name in _FROM_SHAPE:
        return math.prod(next(argument for argument in args if isinstance(argument, list | tuple)))
    if name == "embedding":
        return args[1].numel() * args[0].shape[1]
    if name == "index" and args[1][0] is not None:
        return args[1][0].numel() * math.prod(args[0].shape[len(args[1]) :])
    if name in _LIKE or name.rstrip("_") in SPELLINGS:
        with suppress(ValueError):
            return math.prod(np.broadcast_shapes(*(x.shape for x in args if isinstance(x, Tensor))))
    return 0
