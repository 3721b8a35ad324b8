"""Speculative decoding without a draft model: a reply's next tokens are guessed from repeats in the text so far.

A step reads the weights once, however few its rows, so it can check a few guesses for little more. The sampler still
draws every token, and a guess only saves the step after a token that it foresaw. So guessing never changes the text.
"""

import sys
from collections.abc import Iterator, Sequence

#: How often the token after a repeat of 1, 2, 3 … tokens comes again, until a reply has shown its own rates.
_CHANCES = (0.15, 0.25, 0.4, 0.5, 0.55, 0.6, 0.65, 0.8)
_LEARNING_RATE = 0.1
# A rewrite leaves its source for a few tokens, and comes back a little further on. A repeat there counts as longer.
_EDIT_TOKENS, _SKIPPED_TOKENS, _RETURN_BONUS = 6, 16, 2
#: What a step's second, third … row adds to it, where the first costs 1. Past four rows the arithmetic sets the pace.
_ROW_COSTS = (0.2, 0.2, 0.2, 0.3, 0.3, 0.3, 0.3)
MOST_GUESSES = len(_ROW_COSTS)
_NOTHING = 0, 0.0


class Repeats:
    """Follows the longest repeat that the text ends with, and the latest of equally long ones."""

    def __init__(self, ids: Sequence[int]) -> None:
        self._ids, self._chances = list(ids), [0.0, *_CHANCES]
        self._text = "".join(map(_character, ids))  # so that `str.rfind` does the searching
        self._length = self._next = 0  # of the repeat; where the token that followed it stands
        self._left_source = self._left_at = -_EDIT_TOKENS  # where the last repeat broke off: there, and here
        self._search(len(_CHANCES))

    def add(self, token: int) -> None:
        foreseen = self._length and self._ids[self._next] == token
        self._chances[self._length] += _LEARNING_RATE * (foreseen - self._chances[self._length])
        self._ids.append(token)
        self._text += _character(token)
        if foreseen:
            self._length, self._next = min(self._length + 1, len(_CHANCES)), self._next + 1
            return
        if self._length > 1:
            self._left_source, self._left_at = self._next, len(self._ids)
        self._search(min(self._length + 1, len(_CHANCES)))
        if 0 < self._length <= _RETURN_BONUS and len(self._ids) - self._left_at < _EDIT_TOKENS:
            self._return_to_source()

    def guesses(self, most: int) -> Iterator[tuple[int, float]]:
        """Each with the chance that it is right, and all before it too."""
        chance, period = 1.0, len(self._ids) - self._next
        for index in range(most if self._length else 0):
            chance *= self._chances[min(self._length + index, len(_CHANCES))]
            yield self._ids[self._next + index % period], chance

    def _search(self, longest: int) -> None:
        self._length = self._next = 0
        for length in range(1, longest + 1):
            if (start := self._text.rfind(self._text[-length:], 0, -1)) < 0:
                return
            self._length, self._next = length, start + length

    def _return_to_source(self) -> None:
        first, end = max(0, self._left_source - self._length + 1), self._left_source + _SKIPPED_TOKENS
        if (start := self._text.find(self._text[-self._length :], first, min(end, len(self._text) - 1))) >= 0:
            self._length, self._next = self._length + _RETURN_BONUS, start + self._length


def choose_guesses(offers: Sequence[Iterator[tuple[int, float]]], *, rewinds: bool) -> list[list[int]]:
    """For each reply of a step, the guesses that raise the tokens to expect for the step's cost, likeliest first.

    State that cannot be rewound is computed again after a wrong guess, so there each guess counts double.
    """
    chosen: list[list[int]] = [[] for _ in offers]
    tokens, cost = float(len(offers)), 1 + sum(_ROW_COSTS[: len(offers) - 1])
    following = [next(offer, _NOTHING) for offer in offers]
    for row_cost in _ROW_COSTS[len(offers) - 1 :]:
        best = max(range(len(offers)), key=lambda index: following[index][1])
        (token, chance), row_cost = following[best], row_cost if rewinds else 2 * row_cost
        if chance * cost <= row_cost * tokens:
            break
        chosen[best].append(token)
        tokens, cost, following[best] = tokens + chance, cost + row_cost, next(offers[best], _NOTHING)
    return chosen


def _character(token: int) -> str:
    return chr(token % sys.maxunicode)
