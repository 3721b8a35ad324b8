"""Tests a foreign cached step against the plain forward pass, before anyone relies on it."""

import random
from typing import Any

import numpy as np

from engines.errors import EngineError
from engines.foreign.model import ForeignModel

_STEPS, _LONGEST = 12, 192


def tolerance(precision: str, logits: np.ndarray) -> float:
    """How far rounding alone can move a logit."""
    return max(1.0, float(logits.std(axis=-1).mean())) * (0.2 if precision == "bfloat16" else 2e-3)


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
        return f"`step` failed. {error}"
    return None


def _compare(model: ForeignModel, sequences: list[list[int]], wanted: list[np.ndarray], steps: int) -> str | None:
    states: list[Any] = [None] * len(sequences)
    for step in range(steps + 1):
        for index, ids in enumerate(sequences):
            end = len(ids) - steps + step
            logits, states[index] = model.advance(ids[end - 1 if step else 0 : end], states[index])
            want = wanted[index][step]
            gap = float(np.abs(logits - want).max()) if logits.shape == want.shape else np.inf
            if gap <= tolerance(model.precision, want):
                continue
            if not step:
                return f"`step` is off by {gap:.2g} in the logits on a prompt, before any cache is used."
            return (
                f"`step` is right on a prompt, but off by {gap:.2g} in the logits at cached token {step}. The usual "
                "causes are keys rotated twice (rotate a key once, as it enters the cache), positions that start "
                "again from 0, and a causal mask aligned to the new tokens instead of the cache."
            )
    return None
