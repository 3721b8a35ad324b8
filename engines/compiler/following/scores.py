"""Follows attention: the products of rows from two positions, what is done to them, and the values that they weigh.

Each head has a formula of its own, so heads may be split, stacked and mixed in any way.
"""

import numpy as np

from engines.compiler.following.codes import MAP, NO_TIME, WHOLE_ROW, code, column_of, has_scores, source_of, time_of
from engines.compiler.following.sketch import Attention, Formula, Grid, Head, Slot
from engines.compiler.following.values import MIXES_POSITIONS, ODD_SCORES, Unusable, Values, by_position


class KeysFirst(Exception):
    """The product at `site` had the keys on its left, which shows only when the softmax comes."""

    def __init__(self, site: int) -> None:
        self.site = site


class Scores:
    def __init__(self, values: Values, keys_first: set[int]) -> None:
        self._values, self._keys_first = values, keys_first
        self._sites: dict[Formula, int] = {}  # of the product that a formula began with

    def product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray | None:
        """None if it is no part of attention."""
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        left, right = (np.broadcast_to(x, batch + x.shape[-2:]).reshape(-1, *x.shape[-2:]) for x in (a, b.mT))
        if has_scores(left):
            result = self._weigh(left, right.mT)
        elif has_scores(right):
            result = self._weigh(right, left.mT).mT
        elif len(np.unique(time_of(right[0]).max(1))) <= self._values.length // 2:
            return None
        elif self._values.step.site in self._keys_first:
            result = self._dot(right, left).mT
        else:
            result = self._dot(left, right)
        return result.reshape(*batch, *result.shape[-2:])

    def edit(self, shadows: dict[int, np.ndarray]) -> np.ndarray:
        """A pointwise step. `shadows` has its operands that are not constants."""
        values, step = self._values, self._values.step
        flat = {at: np.broadcast_to(x, step.out.shape).ravel() for at, x in shadows.items()}
        lead = min((x for x in flat.values() if has_scores(x)), key=lambda x: column_of(x[0]))
        heads, queries, keys = (len(np.unique(part(lead))) for part in (source_of, time_of, column_of))
        _expect(lead.min() >= MAP and heads * queries * keys == len(lead))
        places = np.argsort(lead).reshape(heads, queries, keys)
        _expect(_is_level(source_of(lead[places]), (1, 2)))
        operands = [
            self._aligned(flat[at][places], lead[places]) if at in flat else _grids(Slot(values.index, at), places)
            for at in range(len(step.operands))
        ]
        numbers = [self._formula(step.detail, own) for own in zip(*operands, strict=True)]
        result = np.empty_like(lead)
        result[places] = MAP | code(np.array(numbers)[:, None, None], time_of(lead[places]), column_of(lead[places]))
        return result.reshape(step.out.shape)

    def reduce(self, function: str, rows: np.ndarray) -> np.ndarray:
        _expect(rows.min() >= MAP and _is_level(source_of(rows), -1))
        sources, which = np.unique(source_of(rows[..., 0]), return_inverse=True)
        formulas = [self._values.sources[source] for source in sources]
        if _is_level(column_of(rows), -1) and self._sites[formulas[0]] not in self._keys_first:
            raise KeysFirst(self._sites[formulas[0]])
        _expect(_is_level(time_of(rows), -1) and (column_of(rows) == np.arange(rows.shape[-1])).all())
        numbers = np.array([self._formula(function, (formula,)) for formula in formulas])
        return MAP | code(numbers[which].reshape(rows.shape[:-1]), time_of(rows[..., 0]), WHOLE_ROW)

    def _dot(self, queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """From [batch, rows, size] and [batch, keys, size]. A batch's rows may belong to several heads."""
        values, size = self._values, queries.shape[2]
        own, key_heads = values.rows("copy", None, [queries], size)[..., 0], self._by_key(keys)
        times, head = time_of(own), column_of(own) // size
        if times.min() == NO_TIME:
            raise Unusable(MIXES_POSITIONS)
        batches = np.zeros(head.max() + 1, np.int64)
        batches[head] = np.arange(len(head))[:, None]
        _expect((batches[head] == np.arange(len(head))[:, None]).all())
        asking = values.sources[source_of(own[0, 0])]
        pairs = [(Head(asking, index, size), key_heads[batch]) for index, batch in enumerate(batches)]
        numbers = np.array([self._formula("dot", pair) for pair in pairs])
        return MAP | code(numbers[head][..., None], times[..., None], np.arange(keys.shape[1]))

    def _weigh(self, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """From [batch, queries, keys] and [batch, keys, size]."""
        values, (_, queries, keys), size = self._values, weights.shape, rows.shape[2]
        _expect(weights.min() >= MAP and (weights - weights[..., :1] == np.arange(keys)).all())
        _expect(not column_of(weights[..., 0]).any())
        value_heads, times = self._by_key(rows), time_of(weights[..., 0])
        _expect((values.evened(times) == times).all())
        ((items, first, count),) = by_position(times)
        items = np.arange(times.size)[items].reshape(count, -1)
        sources, batches = source_of(weights[..., 0]).ravel()[items], items // queries
        _expect(_is_level(sources, 0) and _is_level(batches, 0))
        heads = [(values.sources[source], value_heads[at]) for source, at in zip(sources[0], batches[0], strict=True)]
        number = values.new("attend", Attention(heads, keys), len(heads) * size, first, first + count - 1)
        result = np.empty((times.size, size), np.int64)
        columns = np.arange(len(heads) * size).reshape(-1, size)
        result[items] = code(number, np.arange(first, first + count)[:, None, None], columns)
        return result.reshape(-1, queries, size)

    def _by_key(self, rows: np.ndarray) -> list[Head]:
        """Row n of keys or values belongs to position n. A buffer may have more rows, as yet unwritten."""
        length, (batches, count, size) = self._values.length, rows.shape
        latest = np.where(np.arange(count) < length, np.arange(count), NO_TIME)
        if count < length or (time_of(rows).max(2) > latest).any():
            raise Unusable("its keys or values are not one for each position, in order")
        times = np.broadcast_to(np.arange(length), (batches, length))
        own = self._values.rows("copy", None, [rows[:, :length]], size, times)
        return [Head(self._values.sources[source_of(own[0, 0, 0])], index, size) for index in range(batches)]

    def _aligned(self, codes: np.ndarray, lead: np.ndarray) -> list[Formula | Head]:
        """For each head, an operand [heads, queries, keys] that depends on the ids."""
        values = self._values
        if has_scores(codes):
            _expect(
                codes.min() >= MAP and _is_level(source_of(codes), (1, 2)) and (time_of(codes) == time_of(lead)).all()
            )
            _expect(((column_of(codes) == column_of(lead)) | (column_of(codes) == WHOLE_ROW)).all())
            return [values.sources[source] for source in source_of(codes[:, 0, 0])]
        if not _is_level(codes, 2) or (time_of(codes) > time_of(lead)).any():
            raise Unusable("its attention has a mask or a bias that depends on the tokens")
        own = values.rows("copy", None, [codes[..., :1]], 1, time_of(lead[..., 0]))
        return [Head(values.sources[source_of(own[0, 0, 0])], index, 1) for index in range(len(codes))]

    def _formula(self, function: str, operands: tuple[Formula | Grid | Head, ...]) -> int:
        formula = Formula(function, operands, self._values.step.where)
        earlier = (self._sites[operand] for operand in operands if isinstance(operand, Formula))
        self._sites[formula] = next(earlier, self._values.step.site)
        return self._values.number(formula)


def _grids(slot: Slot, places: np.ndarray) -> list[Grid]:
    down, across = np.diff(places, axis=1), np.diff(places, axis=2)
    _expect(_is_level(down, (1, 2)) and _is_level(across, (1, 2)))
    return [Grid(slot, int(own[-1, 0]), int(own[-2:, 0][0]), int(own[-1, :2][-1])) for own in places]


def _is_level(x: np.ndarray, axes: int | tuple[int, ...]) -> bool:
    return not x.size or bool((x.min(axes) == x.max(axes)).all())


def _expect(condition: object) -> None:
    if not condition:
        raise Unusable(ODD_SCORES)
