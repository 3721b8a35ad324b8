"""Writes steps to a tape. Each step's result is a hollow tensor: it has the right shape, and no numbers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from engines.compiler.recording.constants import Constants, storage_of
from engines.compiler.recording.sites import locate
from engines.compiler.recording.tape import Given, Step, Tape, Top, View
from engines.compiler.refusal import Refusal
from engines.layers.pointwise import COMPARISONS

_KEEP_INTEGERS = {"add", "sub", "mul", "neg", "abs", "pow", "maximum", "minimum", "floor", "round", "relu", "where"}
Indices = Sequence[Tensor | None]


@dataclass
class Storage:
    """Memory that depends on the ids."""

    number: int
    origin: int
    reference: StorageWeakRef  # so that no later storage gets its address
    tops: frozenset[Top] = frozenset()  # if any, it holds real numbers, which depend on these forced choices alone


@contextmanager
def plainly() -> Iterator[None]:
    """Torch calls in here are not recorded."""
    with torch._C._DisableTorchDispatch():
        yield


class Writer:
    def __init__(self, length: int, short: Tape | None, constants: Constants, frame: FrameType, device: Any) -> None:
        """With `short`, this is the pass at the full length, whose tensors take no memory at all."""
        self.tape, self.short, self.device = Tape(length), short, device
        self.at_any_site = False
        self._constants, self._frame = constants, frame
        self._storages: dict[int, Storage] = {}

    def storage(self, x: object) -> Storage | None:
        return self._storages.get(storage_of(x)) if isinstance(x, Tensor) else None

    def refusal(self, reason: str) -> Refusal:
        return Refusal(reason, locate(self._frame, own_frames_only=False)[1])

    def hollow(self, shape: Sequence[int], dtype: torch.dtype, origin: int = 0) -> Tensor:
        with plainly():
            x = torch.zeros(() if self.short else shape, dtype=dtype, device=self.device).expand(shape)
        self.tape.rounds_activations |= dtype in (torch.bfloat16, torch.float16)
        self.claim(x).origin = origin
        return x

    def claim(self, x: Tensor) -> Storage:
        memory = x.untyped_storage()
        storage = self._storages[memory._cdata] = Storage(len(self.tape.sizes), 0, StorageWeakRef(memory))
        self.tape.sizes.append(memory.nbytes() // x.dtype.to_real().itemsize)
        return storage

    def emit(self, kind: str, detail: Any, operands: Sequence[Any], out: Tensor) -> Tensor:
        site, where = locate(self._frame, own_frames_only=self.at_any_site)
        with plainly():
            held = tuple(self._operand(x, site) for x in operands)
            copied = kind == "copy" and isinstance(held[0], View)
            self._storages[storage_of(out)].origin = held[0].origin if copied else site  # type: ignore[union-attr]
            self.tape.steps.append(Step(kind, detail, held, self._view(out), site, where))
        return out

    def copy(self, x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        return self.emit("copy", None, [x], self.hollow(x.shape, dtype or x.dtype))

    def write(self, target: Tensor, x: Any) -> Tensor:
        return self.emit("write", None, [x], self._writable(target))

    def cat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.emit("cat", axis % len(shape), parts, self.hollow(shape, _promoted(parts)))

    def index(self, x: Tensor, indices: Indices) -> Tensor:
        with plainly():
            key = tuple(slice(None) if index is None else index.cpu().numpy() for index in indices)
        shape = np.empty(x.shape, dtype=[])[key].shape  # its items take no bytes
        return self._indexed("index", x, indices, self.hollow(shape, x.dtype))

    def put(self, target: Tensor, indices: Indices, x: Any) -> Tensor:
        return self._indexed("put", x, indices, self._writable(target))

    def map(self, function: str, *operands: Any) -> Tensor:
        dtype = torch.bool if function in COMPARISONS else _promoted(operands[function == "where" :])
        if not dtype.is_floating_point and function not in _KEEP_INTEGERS | COMPARISONS.keys():
            dtype = torch.float32
        shape = np.broadcast_shapes(*(x.shape for x in operands if isinstance(x, Tensor)))
        return self.emit("map", function, operands, self.hollow(shape, dtype))

    def reduce(self, function: str, x: Tensor, axes: int) -> Tensor:
        dtype = torch.int64 if function == "sum" and not x.is_floating_point() else x.dtype
        return self.emit("reduce", (function, axes), [x], self.hollow(x.shape[: x.dim() - axes], dtype))

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        shape = *np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]
        return self.emit("matmul", None, [a, b], self.hollow(shape, a.dtype))

    def lookup(self, table: Tensor, indices: Tensor) -> Tensor:
        return self.emit("lookup", None, [indices, table], self.hollow((*indices.shape, table.shape[1]), table.dtype))

    def pick(self, x: Tensor, indices: Tensor) -> Tensor:
        return self.emit("pick", None, [x, indices], self.hollow(indices.shape, x.dtype))

    def unusable(self, reason: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return self.emit("unusable", reason, [], self.hollow(shape, dtype))

    def turns(self, count: int) -> int:
        """How many of a loop's turns to run. Our own loops are alike at any length, so the long pass stops early."""
        loops = self.tape.loops
        loops.append(min([count, *self.short.loops[len(loops) :][:1]]) if self.short else count)
        return loops[-1]

    def lengthened(self, x: Tensor, axis: int, count: int) -> Tensor:
        """The result of a loop that stopped early, as if it had run `count` turns."""
        if x.shape[axis] == count:
            return x
        shape = list(x.shape)
        shape[axis] = count
        return self.hollow(shape, x.dtype, self._storages[storage_of(x)].origin)

    def decided(self, x: Tensor) -> Tensor:
        """An index as a constant. That is sound for a forced choice, once the other choices have been recorded too."""
        if not (storage := self.storage(x)):
            return x
        if not storage.tops:
            raise self.refusal("it selects rows or columns by a value that depends on the tokens")
        self.tape.routers |= storage.tops
        with plainly():
            return x.clone()

    def _indexed(self, kind: str, x: Any, indices: Indices, out: Tensor) -> Tensor:
        present = [index for index in indices if index is not None]
        return self.emit(kind, tuple(index is not None for index in indices), [x, *present], out)

    def _writable(self, target: Tensor) -> Tensor:
        if storage := self.storage(target):
            storage.tops = frozenset()
            return target
        # Its memory is never written, so it goes on holding what the steps will not have replaced.
        with plainly():
            whole = target.new_empty(0).set_(target.untyped_storage())
            before = self._constants.hold(whole, locate(self._frame, own_frames_only=False)[0])
        self.claim(target)
        self.emit("adopt", None, [before], whole)
        return target

    def _operand(self, x: Any, site: int) -> View | Given:
        if self.storage(x):
            return self._view(x)
        if isinstance(x, Tensor) and x.is_complex():
            x = torch.view_as_real(x.resolve_conj())
        return x if isinstance(x, Given) else self._constants.hold(x, site)

    def _view(self, x: Tensor) -> View:
        storage, x = self._storages[storage_of(x)], torch.view_as_real(x) if x.is_complex() else x
        return View(storage.number, tuple(x.shape), x.stride(), int(x.storage_offset()), storage.origin)


def _promoted(operands: Sequence[Any]) -> torch.dtype:
    with plainly():
        return torch.result_type(operands[0], operands[-1])
