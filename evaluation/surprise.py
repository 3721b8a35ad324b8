"""Lining up models with different tokenizers on one text."""

from collections.abc import Sequence
from dataclasses import dataclass

from evaluation.scoring import DETAIL_BYTES, Score


@dataclass(frozen=True)
class Span:
    text: str
    bits: tuple[float, ...]  # for each model


def shared_spans(text: str, scores: Sequence[Score]) -> list[Span]:
    """The start of `text`, cut wherever a character ends and every model ends a token.

    No token is shared between spans, so each model's bits for a span are exact.
    """
    data = text[: DETAIL_BYTES + 1].encode()
    totals = [_running_totals(score) for score in scores]
    shared = set.intersection(*map(set, totals)) if totals else set()
    spans, start, before = [], 0, [0.0] * len(scores)
    for end in sorted(shared):
        if end > start and (end == len(data) or data[end] & 0xC0 != 0x80):
            after = [total[end] for total in totals]
            spans.append(Span(data[start:end].decode(), tuple(b - a for a, b in zip(before, after, strict=True))))
            start, before = end, after
    return spans


def _running_totals(score: Score) -> dict[int, float]:
    totals, total = {}, 0.0
    for end, bits in score.detail:
        totals[end] = total = total + bits
    return totals
