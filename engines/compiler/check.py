"""Compares a program with the model itself, on ids that it was not made from."""

import random
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from engines.backends.eager.runner import TorchRunner
from engines.compiler.ir import Node
from engines.compiler.network import CompiledNetwork
from engines.compiler.recording.snapshot import Snapshot
from engines.compiler.refusal import Mismatch
from engines.compiler.subject import Subject
from engines.runner import MAX_ROWS, Runner, Segment

SHORT_LENGTHS = 1, 2, 7, 37
_ROWS = 32  # compared at the end of each text
_WORK, _LONGEST = 6e10, 2048  # weights times tokens, and tokens: the long text takes a few seconds
_PAST_WINDOW, _FOR_A_WINDOW = 16, 4  # tokens; and how many times longer the text may be to get that far
_DRAWABLE = 50.0  # logits further below the best count as masked
# A row's root-mean-square error may be these shares of the logits' spread, and of their size: Pythia's lie near 1,000.
_OF_SPREAD, _OF_SPREAD_IN_16_BITS, _OF_SIZE = 3e-4, 0.04, 3e-5
_SINGLE = 10  # times that, for any one logit


def long_length(subject: Subject, nodes: Sequence[Node], context_length: int) -> int:
    """As long a text as is affordable, and past each window that is within reach."""
    weights = sum(weight.numel() for weight in subject.module.parameters())
    affordable = min(int(_WORK / max(weights, 1)), _LONGEST, max(weights // 4, 1 << 24) // subject.token_count)
    windows = [node.detail.window + _PAST_WINDOW for node in nodes if node.kind == "attend"]
    return min(context_length, max([64, affordable, *(n for n in windows if n <= _FOR_A_WINDOW * affordable)]))


def check(subject: Subject, network: CompiledNetwork, lengths: Sequence[int], *, rounds: bool, chooses: bool) -> None:
    """`rounds`: the model itself rounds to 16 bits. `chooses`: it ranks, so a near tie can spoil one text."""
    runner, chance = TorchRunner(network, "float32", subject.device, borrow=True), random.Random(0)
    for length in lengths:
        for tries_left in reversed(range(3 if chooses else 1)):
            ids = chance.choices(range(subject.token_count), k=length)
            try:
                wanted = own_logits(subject, ids, _ROWS)
            except Exception:
                if length > 2:
                    raise
                break  # some models refuse so short a text; the program need not
            got = np.concatenate(list(logits_of(runner, ids, len(wanted))))
            if not (gap := _gap(wanted, got, _OF_SPREAD_IN_16_BITS if rounds else _OF_SPREAD)):
                break
            if not tries_left:
                fault = "are not numbers" if np.isnan(gap) else f"are off by {gap:.2g}"
                raise Mismatch(f"the compiled program failed its check: its logits {fault} on {length:,} tokens")


def own_logits(subject: Subject, ids: Sequence[int], rows: int) -> np.ndarray:
    """For the last `rows` positions, or for the last alone if the model gives no more."""
    padding = [0] * (subject.context_length - len(ids)) * subject.whole_windows
    snapshot = Snapshot(subject.module)
    try:
        with torch.no_grad():
            logits = subject.logits(torch.tensor([[*ids, *padding]], device=subject.device))[0]
    finally:
        snapshot.restore()
    return logits[: len(ids)][-rows:].to("cpu", torch.float32, copy=True).numpy()


def logits_of(runner: Runner, ids: Sequence[int], rows: int) -> Iterator[np.ndarray]:
    """For the last `rows` positions, a few at a time, and the very last through the cache alone."""
    state, first = runner.new_state(), len(ids) - rows
    state.reserve(len(ids))
    for start in range(0, first, MAX_ROWS):
        runner.step([Segment(state, ids[start : min(start + MAX_ROWS, first)], 0)])
    for start in range(first, len(ids) - 1, 16):
        chunk = ids[start : min(start + 16, len(ids) - 1)]
        yield runner.step([Segment(state, chunk, len(chunk))]).copy()
    yield runner.step([Segment(state, ids[-1:], 1)]).copy()


def _gap(wanted: np.ndarray, got: np.ndarray, share: float) -> float:
    """The largest difference, or 0 if rounding explains it."""
    if wanted.shape != got.shape:
        return np.inf
    floor = wanted.max(axis=1, keepdims=True) - _DRAWABLE
    errors, seen = np.abs(np.maximum(wanted, floor) - np.maximum(got, floor)), np.ma.masked_where(wanted <= floor, wanted)
    allowed = share * seen.std(axis=1).max() + _OF_SIZE * abs(seen).max()
    is_small = errors.max() <= _SINGLE * allowed and ((errors**2).sum(axis=1) <= allowed**2 * seen.count(axis=1)).all()
    return 0.0 if is_small else float(errors.max())
