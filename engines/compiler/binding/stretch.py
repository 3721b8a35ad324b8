"""Joins two recordings: a short one that was followed, and one at the full length that has the whole tables."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from engines.compiler.following.sketch import Entries, Slot
from engines.compiler.recording.constants import same
from engines.compiler.recording.tape import Given, Step, Tape, View
from engines.compiler.refusal import Refusal, TooShort

DEPENDS_ON_LENGTH = "it computes something else when the text is longer"


class Stretch:
    """An axis that has the positions in it is seen as [outer, positions, inner]. So are the visits to a site."""

    def __init__(self, short: Tape, long: Tape) -> None:
        self.short, self.growth = short, long.length - short.length
        self._visits, self._long_visits = _by_site(short), _by_site(long)
        self._turn = {id(step): turn for steps in self._visits.values() for turn, step in enumerate(steps)}
        for site in (*self._visits, *self._long_visits.keys() - self._visits.keys()) if self.growth else ():
            before, after = self._visits.get(site, []), self._long_visits.get(site, [])
            if not self._alike(before, after):
                raise TooShort(DEPENDS_ON_LENGTH, (before or after)[0].where)

    def given(self, slot: Slot) -> Any:
        return self.short.steps[slot.step].operands[slot.operand].value  # type: ignore[union-attr]

    def counterpart(self, slot: Slot) -> Step:
        return self._counterparts(slot, slot, np.zeros(1, np.int64))[0]

    def matrices(self, slots: Sequence[Slot]) -> Tensor:
        """The weights in all of `slots`, which must be the same at every position and length."""
        steps = self._counterparts(slots[0], slots[1], self._offsets(slots[0], 0))
        weights = self.given(slots[0])
        others = {id(x): x for x in (*map(self.given, slots), *(step.operands[1].value for step in steps))}  # type: ignore[union-attr]
        if not all(same(_unexpanded(weights), _unexpanded(other)) for other in others.values()):
            raise Refusal("its weights change with the position or the length", steps[0].where)
        return weights

    def table(self, entries: Entries, span: int, lasts: bool) -> tuple[Tensor, np.ndarray]:
        """The distinct entries at the `span` positions that were followed, and at the later ones if it `lasts`.

        The table has one row if all are equal. With it comes the column of the table for each entry.
        """
        where = self.short.steps[entries.slot.step].where
        pairs = entries.columns.astype(np.int64) << 32 | entries.earlier_columns
        pairs, inverse = (
            (pairs, np.arange(len(pairs))) if (np.diff(pairs) > 0).all() else np.unique(pairs, True, True)[::2]
        )
        columns, earlier, value = pairs >> 32, pairs & 0xFFFF_FFFF, self.given(entries.slot)
        last = _entries(value, columns)
        if not lasts and span == 1:
            return last[None], inverse
        offsets = np.arange(1 - span, 1 + self.growth * lasts)
        steps = self._counterparts(entries.slot, entries.earlier_slot, offsets)
        givens: list[Any] = [step.operands[entries.slot.operand] for step in steps]
        shape, long_shape = np.shape(value), givens[0].shape
        here, before = (np.unravel_index(flat, shape or (1,)) for flat in (columns, earlier))
        changes = [now - then for now, then in zip(here, before, strict=True)]
        starts = self.places(here, changes, shape or (1,), long_shape or (1,), where)
        ends = [start + offsets[[0, -1], None] * change for start, change in zip(starts, changes, strict=True)]
        if any(end.min() < 0 or end.max() >= size for end, size in zip(ends, long_shape or (1,), strict=True)):
            raise TooShort("it reaches further back than the compiler can follow", where)
        if len(distinct := dict.fromkeys(givens)) == 1:
            rows = _rows(
                givens[0].value,
                starts,
                changes,
                offsets[: len(offsets) if len(steps) > 1 or entries.slot == entries.earlier_slot else 1],
            )
        elif not any(change.any() for change in changes):
            own = {given: _rows(given.value, starts, changes, offsets) for given in distinct}
            rows = torch.cat([own[given] for given in givens])
        else:
            rows = torch.cat(
                [_rows(given.value, starts, changes, offsets[at : at + 1]) for at, given in enumerate(givens)]
            )
        rows = rows[:1] if bool((rows == rows[0]).all()) else rows
        if not torch.allclose(rows[min(span, len(rows)) - 1], last, rtol=1e-4, atol=1e-6):
            raise Refusal(DEPENDS_ON_LENGTH, where)
        return rows, inverse

    def places(self, here: Any, changes: Any, shape: Sequence[int], long_shape: Sequence[int], where: str) -> list[Any]:
        """Where the entries at the indices `here`, which move by `changes` with the position, lie in the long pass."""
        if len(shape) != len(long_shape):
            raise Refusal(DEPENDS_ON_LENGTH, where)
        places = []
        for index, change, size, long_size in zip(here, changes, shape, long_shape, strict=True):
            if size != long_size:
                outer, rest = np.divmod(long_size - size, self.growth * np.maximum(change, 1))
                if np.any(change < 0) or np.any(rest) or np.any(outer < 1):
                    raise Refusal(DEPENDS_ON_LENGTH, where)
                # What no position moved along is read at the last position alone, so it keeps to the end.
                stretched = index // (size // outer) * (long_size // outer) + index % (size // outer)
                index = np.where(change == 0, index + long_size - size, stretched)
            places.append(index)
        return places

    def _offsets(self, slot: Slot, first: int) -> np.ndarray:
        return np.arange(first, 1 + self.growth)

    def _counterparts(self, slot: Slot, earlier: Slot, offsets: np.ndarray) -> list[Step]:
        """The long pass's steps for the positions at `offsets` from the last one followed. One may serve them all."""
        step, before = self.short.steps[slot.step], self.short.steps[earlier.step]
        if step.site != before.site or slot.operand != earlier.operand:
            raise TooShort(DEPENDS_ON_LENGTH, step.where)
        visits, turn = self._long_visits[step.site], self._turn[id(step)]
        change, count = turn - self._turn[id(before)], len(self._visits[step.site])
        if len(visits) == count and self.growth:  # a loop that stopped early
            offsets = offsets[offsets <= 0]
        (start,) = self.places([turn], [change], [count], [len(visits)], step.where)
        turns = start + change * offsets if change else np.array([start])
        if turns.min() < 0 or turns.max() >= len(visits):
            raise TooShort(DEPENDS_ON_LENGTH, step.where)
        return [visits[turn] for turn in turns]

    def _alike(self, before: Sequence[Step], after: Sequence[Step]) -> bool:
        if not before or len(after) < len(before) or (len(after) - len(before)) % self.growth:
            return False
        if len(before) < len(after):  # a loop over time
            return {_outline(step) for step in before} == {_outline(step) for step in after}
        return all(
            _wiring(old) == _wiring(new) and all(map(self._grew_evenly, _shapes(old), _shapes(new)))
            for old, new in zip(before, after, strict=True)
        )

    def _grew_evenly(self, shape: tuple[int, ...], long_shape: tuple[int, ...]) -> bool:
        growths = [after - before for before, after in zip(shape, long_shape, strict=False)]
        return len(shape) == len(long_shape) and all(n >= 0 and n % self.growth == 0 for n in growths)


def _by_site(tape: Tape) -> dict[int, list[Step]]:
    visits = defaultdict(list)
    for step in tape.steps:
        if step.kind != "copy" or isinstance(step.operands[0], Given):  # whether torch copies depends on strides
            visits[step.site].append(step)
    return dict(visits)


def _wiring(step: Step) -> tuple[object, ...]:
    """Of an index, only its pattern can be compared: how many different strides it takes."""
    sources = [x.origin if isinstance(x, View) else None for x in step.operands]
    indices = step.operands[1:] if step.kind in ("index", "put") else ()
    patterns = [len(index.value.flatten().diff().unique()) for index in indices]  # type: ignore[union-attr]
    return step.kind, step.detail, frozenset(sources) if step.kind == "cat" else tuple(sources), *patterns


def _outline(step: Step) -> tuple[object, ...]:
    return _wiring(step), None if step.kind == "cat" else step.out.shape


def _shapes(step: Step) -> list[tuple[int, ...]]:
    parts = step.operands if step.kind in ("cat", "reduce") else ()
    return [step.out.shape, *(x.shape for x in parts[:8])]


def _unexpanded(x: Tensor) -> Tensor:
    return x[tuple(slice(None if stride else 1) for stride in x.stride())]


def _entries(value: Any, columns: np.ndarray) -> Tensor:
    x = torch.as_tensor(value)
    return torch.atleast_1d(x)[np.unravel_index(columns, x.shape or (1,))].float().cpu()


def _rows(value: Any, starts: Sequence[np.ndarray], changes: Sequence[np.ndarray], offsets: np.ndarray) -> Tensor:
    x = torch.atleast_1d(torch.as_tensor(value))
    moves = [bool(stride and change.any()) for stride, change in zip(x.stride(), changes, strict=True)]
    if any(moves) and bool((own := _unexpanded(x)).amin() == own.amax()):
        moves = [False] * len(moves)
    key = [s + offsets[:, None] * c if moving else s[None] for s, c, moving in zip(starts, changes, moves, strict=True)]
    return x[tuple(torch.from_numpy(index).long() for index in key)].float().cpu()
