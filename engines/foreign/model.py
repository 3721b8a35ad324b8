"""A foreign forward pass behind one plain interface, whatever shape its inputs and outputs take."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from engines.errors import GenerationError, LoadError, UnsupportedError
from engines.scripts.blame import blamed

Forward = Callable[[np.ndarray], Any]  # from int64 ids [B, T]
Step = Callable[[np.ndarray, Any], tuple[Any, Any]]  # from new ids [1, T] and a state, which is None at first
_PROBE = 3  # ids, to see what a forward pass returns


@dataclass(kw_only=True)
class ForeignModel:
    """Logits come back as float32 arrays. Calls take turns, since the code may not be safe on two threads."""

    call: Forward
    step: Step | None
    folder: Path  # whose files are the user's own
    window: int
    framework: str
    device: str
    precision: str
    parameters: int
    memory_bytes: int
    vocab_size: int = 0
    pads: bool = False  # it takes only whole windows
    last_only: bool = False  # it returns logits for the last position alone
    gives_probabilities: bool = False
    cache_fault: str | None = None  # why `step` is not used
    module: torch.nn.Module | None = None  # with `on_tensors`, which is `call` on a tensor, for the compiler
    on_tensors: Callable[[torch.Tensor], Any] | None = None
    fit: Any = None  # how its class and sizes were found, if no `build` gave them
    refusal: str = ""  # why it was not compiled
    passes: int = 0  # that have ended; a step may make many, and is not hung while this grows
    _turn: threading.Lock = field(default_factory=threading.Lock)

    def inspect(self) -> None:
        """Learn the conventions of the forward pass from a short input."""
        if self.vocab_size:
            return
        length = min(_PROBE, self.window)
        with blamed(self.folder, LoadError):
            try:
                output = self.call(np.zeros((1, length), np.int64))
            except Exception:
                self.pads, length = True, self.window
                output = self.call(np.zeros((1, length), np.int64))
        logits = _logits_in(output)
        if logits.ndim != 3 or logits.shape[0] != 1 or logits.shape[1] not in (1, length):
            raise UnsupportedError(
                f"For ids [1, {length}] the model returned {list(logits.shape)}. It should return logits [B, T, V]."
            )
        self.vocab_size, self.last_only = logits.shape[2], logits.shape[1] < length
        self.gives_probabilities = bool((logits >= 0).all() and np.allclose(logits.sum(2), 1, atol=1e-2))
        if self.pads and self.last_only:
            raise UnsupportedError("The model takes only whole windows, so it must return logits for every position.")

    def forward(self, batch: Sequence[Sequence[int]], outputs: int | None = None) -> np.ndarray:
        """Logits [B, outputs, V] for the last `outputs` positions, or for all, of sequences of one length."""
        ids = np.array(batch, np.int64)
        length = ids.shape[1]
        start = length - (outputs or length)
        with self._turn, blamed(self.folder, GenerationError):
            if self.last_only:
                return np.concatenate(
                    [self._read(self.call(ids[:, : at + 1]), -1, None) for at in range(start, length)], 1
                )
            if self.pads:  # on the right, where a causal model cannot see it
                ids = np.pad(ids, ((0, 0), (0, self.window - length)))
            return self._read(self.call(ids), start, length)

    def advance(self, ids: Sequence[int], state: Any) -> tuple[np.ndarray, Any]:
        """The cached way: the logits [V] after `ids`, and the new state."""
        assert self.step is not None
        with self._turn, blamed(self.folder, GenerationError):
            output, state = self.step(np.array([ids], np.int64), state)
            return self._read(output, -1, None)[0, 0], state

    def _read(self, output: Any, start: int, end: int | None) -> np.ndarray:
        self.passes += 1
        logits = _logits_in(output, slice(start, end))
        return np.log(np.maximum(logits, np.float32(1e-38))) if self.gives_probabilities else logits


def _logits_in(output: Any, positions: slice = slice(None)) -> np.ndarray:
    output = logits_tensor(output)
    if len(output.shape) == 3:
        output = output[:, positions]
    return np.array(output.float().cpu().numpy() if isinstance(output, torch.Tensor) else output, np.float32)


def logits_tensor(output: Any) -> Any:
    """From a tensor, the first of a tuple, or under `logits`."""
    if isinstance(output, Mapping) and "logits" in output:
        output = output["logits"]
    output = getattr(output, "logits", output)
    if isinstance(output, tuple | list) and output:
        output = output[0]
    if not hasattr(output, "shape"):
        raise UnsupportedError(
            f"The model returned {type(output).__name__}. It should return logits: as a tensor, as the first of a "
            "tuple, or under `logits`."
        )
    return output[:, None] if len(output.shape) == 2 else output
