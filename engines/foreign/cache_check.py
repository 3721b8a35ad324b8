"""Tests a foreign cached step against the plain forward pass, before anyone relies on it."""

import random
from typing import Any

import numpy as np

from engines.errors import EngineError
from engines.foreign.model import ForeignModel

STEP_RAISED = "`step` could not be called as step(ids, state)."
_STEPS, _LONGEST = 12, 192


def logit_gap(first: np.ndarray, second: np.ndarray, precision: str) -> float:
    """The largest difference between rows of logits, or 0 if rounding explains it."""
    if first.shape != second.shape:
        return np.inf
    # Measured from each row's best, down to where a token cannot be drawn, so that masked logits do not count.
    best = first.max(axis=-1, keepdims=True)
    gap = float(np.abs(np.maximum(first - best, -30) - np.maximum(second - best, -30)).max())
    size = float(np.abs(best).max())  # Pythia's logits lie near 1,000, where float32 alone moves some by 0.1
    rounding = max(0.5, size / 32) if precision == "bfloat16" else max(5e-3, size * 3e-4)
    return 0.0 if gap <= rounding else gap


def find_cache_fault(model: ForeignModel) -> str | None:
    """Runs `step` as generation does: a prompt on no state, then single tokens. Says what went wrong, if anything."""
    chance = random.Random(0)
    lengths = min(model.window, 5 + _STEPS), min(model.window, _LONGEST)
    sequences = [chance.choices(range(model.vocab_size), k=length) for length in lengths]
    steps = min(_STEPS, min(lengths) - 1)
    try:
        wanted = [model.forward([ids], steps + 1)[0] for ids in sequences]
        if fault := _compare(model, sequences[:1], wanted, steps) or _compare(model, sequences[1:], wanted[1:], steps):
            return fault
        if _compare(model, sequences, wanted, steps):
            return (
                "`step` is right for one sequence, but wrong when two take turns. It keeps something in the model "
                "itself; keep it in `state` instead."
            )
    except EngineError as error:
        return f"{STEP_RAISED} {error}"
    return None


def _compare(model: ForeignModel, sequences: list[list[int]], wanted: list[np.ndarray], steps: int) -> str | None:
    states: list[Any] = [None] * len(sequences)
    for step in range(steps + 1):
        for index, ids in enumerate(sequences):
            end = len(ids) - steps + step
            logits, states[index] = model.advance(ids[end - 1 if step else 0 : end], states[index])
            if not (gap := logit_gap(wanted[index][step], logits, model.precision)):
                continue
            if not step:
                return f"`step` is off by {gap:.2g} in the logits on a prompt, before any cache is used."
            return (
                f"`step` is right on a prompt, but off by {gap:.2g} in the logits at cached token {step}. The usual "
                "causes are keys rotated twice (rotate a key once, as it enters the cache), positions that start "
                "again from 0, and a causal mask aligned to the new tokens instead of the cache."
            )
    return None
