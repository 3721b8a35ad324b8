"""Chooses one request's tokens: bias and penalties, then temperature, top-k, top-p and min-p."""

import math
import random
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import accumulate

import numpy as np

from engines.decoding.dry import Dry, TokenBytes
from engines.errors import GenerationError
from engines.protocol import TokenLogprob
from engines.runner import Shortlist
from engines.settings import Sampling

Rank = Callable[[np.ndarray, int, float], np.ndarray]
_COLDEST = 1e-6  # a lower temperature is greedy, and would overflow
_BLOCK = 256
_NEGLIGIBLE = 24 * math.log(2)  # nats below the likeliest token, where float32 can no longer add a weight to its
_ROUNDING = 0.01  # a shortlist reaches this much further than is needed


class Sampler:
    """The usual settings need the backend's `rank` and short lists. Between steps NumPy's code is not in the cache."""

    def __init__(
        self,
        settings: Sampling,
        prompt: Sequence[int],
        vocab_size: int,
        rank: Rank,
        token_bytes: TokenBytes = lambda token: b"",  # where DRY looks for its breakers
    ) -> None:
        self._vocab_size, self._rank = vocab_size, rank
        self._temperature = settings.temperature or 0.0
        self._top_k = settings.top_k if settings.top_k and settings.top_k < vocab_size else 0
        self._top_p = 1.0 if settings.top_p is None else settings.top_p
        self._min_p = settings.min_p or 0.0
        self._repetition = settings.repetition_penalty or 1.0
        self._presence, self._frequency = settings.presence_penalty or 0.0, settings.frequency_penalty or 0.0
        self._bias = dict(settings.logit_bias or {})
        # Seeded with text, because Random takes the absolute value of a number.
        self._random = random.Random(None if settings.seed is None else str(settings.seed))
        self._seen = {token for token in prompt if token < vocab_size} if self._repetition != 1 else set()
        self._seen_ids = np.array(list(self._seen), np.int64)
        self._counts: Counter[int] = Counter()
        # Made at the first token, since that reads the prompt and a job may be made on an event loop.
        uses_dry = settings.dry_multiplier and settings.dry_penalty_last_n != 0
        self._dry = cache(partial(Dry, settings, prompt, vocab_size, token_bytes)) if uses_dry else None
        self._greedy = self._temperature < _COLDEST
        # A draw is among this many of the best tokens (0: all), and no further than this below the best.
        self._count, self._reach = (1, 0.0) if self._greedy else (self._top_k, _NEGLIGIBLE * self._temperature)

    def shortlist(self) -> Shortlist | None:
        """The logits that a draw needs. None: all, for lack of a top-k or since a setting may raise any of them."""
        lowerings = self._repetition - 1, self._presence, self._frequency, *(-bias for bias in self._bias.values())
        if not self._count or min(lowerings) < 0:
            return None
        if any(lowerings) or self._dry:  # tokens from further down take the places of those that are lowered
            return Shortlist(2 * self._count + 16, math.inf)
        return Shortlist(self._count, self._reach + _ROUNDING)

    def pick(
        self, logits: np.ndarray, allowed: np.ndarray | None = None, shortlist: Shortlist | None = None, output: int = 0
    ) -> int:
        """Choose the next token. The logits are changed. With a `shortlist`, they are that `output` of its step."""
        logits = logits[: self._vocab_size]
        self._adjust(logits)
        if allowed is not None:
            logits[~allowed] = -np.inf
        floor = shortlist.floors[output] if shortlist and shortlist.exact else -math.inf
        ids = self._rank(logits, self._count or 1, floor).tolist()
        values = list(map(logits.item, ids))
        if shortlist and shortlist.exact and not self._suffice(values, floor):
            return self.pick(shortlist.exact(output), allowed)
        if not math.isfinite(values[0]):
            raise not_finite()
        if self._greedy:
            token = ids[0]
        else:
            token = ids[self._draw_among(values)] if self._top_k else self._draw_from_all(logits, values[0])
        self._counts[token] += 1
        if self._dry:
            self._dry().add(token)
        if self._repetition != 1 and token not in self._seen:
            self._seen.add(token)
            self._seen_ids = np.append(self._seen_ids, token)
        return token

    def _suffice(self, best: list[float], floor: float) -> bool:
        """Whether a draw needs no logit below the floor, where there are only bounds."""
        return bool(best) and math.isfinite(best[0]) and (len(best) == self._count or best[0] - self._reach >= floor)

    def _adjust(self, logits: np.ndarray) -> None:
        if self._repetition != 1:
            seen = logits[self._seen_ids]
            logits[self._seen_ids] = np.where(seen > 0, seen / self._repetition, seen * self._repetition)
        if (self._presence or self._frequency) and self._counts:
            counts = np.array(list(self._counts.values()), np.float32)
            logits[list(self._counts)] -= self._presence + self._frequency * counts
        if self._dry:
            self._dry().penalise(logits)
        if self._bias:
            logits[list(self._bias)] += np.array(list(self._bias.values()), np.float32)

    def _draw_among(self, logits: list[float]) -> int:
        """A place in a list of falling logits."""
        weights = [math.exp((logit - logits[0]) / self._temperature) for logit in logits]
        running = list(accumulate(weights))
        last = bisect_left(running, self._top_p * running[-1])
        while weights[last] < self._min_p:
            last -= 1
        return bisect_right(running, self._random.random() * running[last], hi=last)

    def _draw_from_all(self, logits: np.ndarray, best: float) -> int:
        """Without a sort: a draw that falls outside top-p is taken again, among the tokens that rank above it."""
        weights = np.exp((logits - best) / self._temperature)
        nucleus = self._top_p * float(weights.sum())
        if self._min_p:
            weights *= weights >= self._min_p
        while True:
            token = self._draw_by_weight(weights)
            if self._top_p == 1:
                return token
            weight, before, after = weights[token], weights[:token], weights[token:]
            before *= before >= weight  # of equal weights, the lower id ranks first
            after *= after > weight
            if not (above := float(weights.sum())) or above < nucleus:
                return token

    def _draw_by_weight(self, weights: np.ndarray) -> int:
        """A block, and then a token in it: NumPy sums with vector instructions, but has none for a running sum."""
        starts = np.arange(0, len(weights), _BLOCK)
        start = int(starts[self._draw_index(np.add.reduceat(weights, starts).cumsum(dtype=np.float64))])
        return start + self._draw_index(weights[start : start + _BLOCK].cumsum(dtype=np.float64))

    def _draw_index(self, running: np.ndarray) -> int:
        """From a running sum of weights."""
        return int(np.count_nonzero(running[:-1] <= self._random.random() * running[-1]))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    best = logits.max(axis=-1, keepdims=True)
    if not np.isfinite(best).all():
        raise not_finite()
    shifted = logits - best
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def divergence(exact: np.ndarray, rounded: np.ndarray) -> np.ndarray:
    """KL(exact ‖ rounded) in nats, for each row of logits."""
    reference, other = log_softmax(exact), log_softmax(rounded)
    gaps = np.subtract(reference, other, out=np.zeros_like(reference), where=reference != -np.inf)  # masked tokens
    return (np.exp(reference) * gaps).sum(axis=-1, dtype=np.float64).clip(0)


def describe_tokens(
    logits: Iterable[np.ndarray], tokens: Sequence[int], alternatives: int, *, vocab_size: int, rank: Rank
) -> list[TokenLogprob]:
    """Each token under its own row of logits. Ids that have no text are never among the alternatives."""
    described = []
    for token, row in zip(tokens, map(log_softmax, logits), strict=False):
        ids = rank(row[:vocab_size], min(alternatives, vocab_size), -math.inf).tolist() if alternatives else []
        described.append(TokenLogprob(token, float(row[token]), tuple((other, float(row[other])) for other in ids)))
    return described


def not_finite() -> GenerationError:
    return GenerationError(
        "The model's logits are NaN or infinite, so no token can be chosen. Load it at float32 precision; "
        "if that fails too, its checkpoint holds broken weights."
    )
