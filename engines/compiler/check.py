"""Compares a program with the model itself, on ids that it was not made from."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import torch

from engines.backends.eager.runner import TorchRunner
from engines.compiler.ir import Node
from engines.compiler.network import CompiledNetwork
from engines.compiler.recording.sites import as_refusal
from engines.compiler.recording.snapshot import Snapshot
from engines.compiler.refusal import Mismatch
from engines.compiler.subject import Subject
from engines.runner import MAX_ROWS, Runner, Segment

_SHORT_LENGTHS, _BRIEF_LENGTH = (1, 2, 7, 37), 17
_ROWS = 32  # compared at the end of each text
_WORK, _LONGEST = 6e10, 2048  # weights times tokens, and tokens: the long text takes a few seconds
_PAST_WINDOW, _FOR_A_WINDOW = 16, 4  # tokens; and how many times longer the text may be to get that far
_DRAWABLE = 50.0  # logits further below the best count as masked
# The median row's error may be these shares of the logits' spread, and of their size: Pythia's lie near 1,000.
_OF_SPREAD, _OF_SPREAD_IN_16_BITS, _OF_SIZE = 3e-4, 0.04, 3e-5
_SINGLE = 20  # times that, for any one logit: sharp attention magnifies rounding at a few positions


class Checker:
    def __init__(self, subject: Subject, network: CompiledNetwork, nodes: Sequence[Node], rounds: bool) -> None:
        """`rounds`: the model itself rounds activations to 16 bits, which the program does not."""
        self._subject, self._nodes, self._share = subject, nodes, _OF_SPREAD_IN_16_BITS if rounds else _OF_SPREAD
        self._runner, self._chance = TorchRunner(network, "float32", subject.device, borrow=True), random.Random(0)

    def briefly(self, recorded_length: int) -> None:
        self._compare(min(_BRIEF_LENGTH, recorded_length))

    def thoroughly(self, recorded_length: int) -> int:
        """Returns the longest text that the program is good for."""
        self._require_no_memory(min(_BRIEF_LENGTH, recorded_length))
        for length in sorted({min(length, recorded_length) for length in (*_SHORT_LENGTHS, self._long_length())}):
            self._compare(length)
        # A loop over time takes too long to record in full, but running it is quick.
        longest = min(self._subject.context_length, _LONGEST)
        if recorded_length < longest and not any(self._knows_position(node, recorded_length) for node in self._nodes):
            with suppress(Mismatch):
                self._compare(longest)
                return longest
        return recorded_length

    def _require_no_memory(self, length: int) -> None:
        """Recording restores the model after each pass, so it cannot see what one call leaves for the next."""
        ids = self._chance.choices(range(self._subject.token_count), k=length)
        try:
            first, second = (own_logits(self._subject, ids, _ROWS, calls) for calls in (1, 2))
        except Exception as error:
            raise as_refusal(error, f"running it twice on {length:,} tokens") from None
        if _gap(first, second, self._share) > 0:
            raise Mismatch("it keeps state from one call to the next, so its replies depend on earlier ones")

    @staticmethod
    def _knows_position(node: Node, length: int) -> bool:
        return node.kind == "attend" or (node.kind == "table" and not node.inputs and len(node.detail) >= length)

    def _long_length(self) -> int:
        """As long a text as is affordable, and past each window that is within reach."""
        weights = max(1, sum(weight.numel() for weight in self._subject.module.parameters()))
        affordable = min(int(_WORK / weights), _LONGEST, max(weights // 4, 1 << 24) // self._subject.token_count)
        windows = [node.detail.window + _PAST_WINDOW for node in self._nodes if node.kind == "attend"]
        return max([64, affordable, *(length for length in windows if length <= _FOR_A_WINDOW * affordable)])

    def _compare(self, length: int) -> None:
        # In a model that ranks, a near tie can spoil one text.
        for _ in range(3 if any(node.kind == "top" for node in self._nodes) else 1):
            ids = self._chance.choices(range(self._subject.token_count), k=length)
            try:
                wanted = own_logits(self._subject, ids, _ROWS)
            except Exception as error:
                if length <= 2:  # some models refuse so short a text; the program need not
                    return
                raise as_refusal(error, f"running it on {length:,} tokens") from None
            got = np.concatenate(list(logits_of(self._runner, ids, len(wanted), _ROWS)))
            if not (gap := _gap(wanted, got, self._share)):
                return
        fault = "are not numbers" if np.isnan(gap) else f"are off by {gap:.2g}"
        raise Mismatch(f"the compiled program failed its check: its logits {fault} on {length:,} tokens")


def own_logits(subject: Subject, ids: Sequence[int], rows: int, calls: int = 1) -> np.ndarray:
    """For the last `rows` positions, or for the last alone if the model gives no more."""
    padding = [0] * (subject.context_length - len(ids)) * subject.whole_windows
    snapshot = Snapshot(subject.module)
    try:
        with torch.no_grad():
            for _ in range(calls):
                logits = subject.logits(torch.tensor([[*ids, *padding]], device=subject.device))[0]
    finally:
        snapshot.restore()
    return logits[: len(ids)][-rows:].to("cpu", torch.float32, copy=True).numpy()


def logits_of(runner: Runner, ids: Sequence[int], rows: int, at_a_time: int = 16) -> Iterator[np.ndarray]:
    """For the last `rows` positions. A runner keeps the memory that its largest step took, so they come in chunks."""
    state, first = runner.new_state(), len(ids) - rows
    state.reserve(len(ids))
    for start in range(0, first, MAX_ROWS):
        runner.step([Segment(state, ids[start : min(start + MAX_ROWS, first)], 0)])
    for start in range(first, len(ids), at_a_time):
        chunk = ids[start : start + at_a_time]
        yield runner.step([Segment(state, chunk, len(chunk))]).copy()


def _gap(wanted: np.ndarray, got: np.ndarray, share: float) -> float:
    """The largest difference, or 0 if rounding explains it."""
    if wanted.shape != got.shape:
        return np.inf
    floor = wanted.max(axis=1, keepdims=True) - _DRAWABLE
    errors = np.abs(np.maximum(wanted, floor) - np.maximum(got, floor))
    seen = np.ma.masked_where(wanted <= floor, wanted)
    allowed = share * seen.std(axis=1).max() + _OF_SIZE * abs(seen).max()
    usual = np.median(np.sqrt((errors**2).sum(axis=1) / seen.count(axis=1).clip(1)))
    return 0.0 if usual <= allowed and errors.max() <= _SINGLE * allowed else float(errors.max())
