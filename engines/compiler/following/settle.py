"""Finds, for each operand that the logits need, one description that holds at every position."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from engines.compiler.following.codes import NO_TIME, column_of, source_of, time_of
from engines.compiler.following.sketch import Entries, Formula, Head, Operand, Reading, Sketch, Slot, Value
from engines.compiler.following.track import Track
from engines.compiler.following.values import MIXES_POSITIONS, Values
from engines.compiler.refusal import Refusal, TooShort

_SEES_LATER = "a position's logits depend on later tokens"


def settle(values: Values, output: np.ndarray, choices: Sequence[np.ndarray], causal: bool) -> Sketch:
    """`output` and `choices` are the codes of the logits and of the routers' choices."""
    logits = values.sources[source_of(output.flat[0])]
    routers = {values.sources[source_of(codes.max())] for codes in choices}
    needed, waiting = {logits, *routers}, [logits, *routers]
    faults: list[tuple[int, Refusal]] = []
    while waiting:
        value = waiting.pop()
        tracks = values.tracks.get(value, [])
        if fault := _fault(values, value, value in routers):
            faults.append((value.step, fault))
            codes = [row for track in tracks for row in (track.last, *track.early)]
            sources = [values.sources[number] for row in codes for number in np.unique(source_of(row))]
        else:
            value.operands = [_operand(values, value, track) for track in tracks]
            sources = list(_sources(value))
        fresh = {source for source in sources if isinstance(source, Value)} - needed
        needed |= fresh
        waiting += fresh
    if faults:
        raise min(faults, key=lambda fault: fault[0])[1]  # the later ones mostly follow from it
    if not causal:
        raise Refusal(_SEES_LATER, _first_to_look_ahead(needed))
    ordered = [source for source in values.sources if isinstance(source, Value) and source in needed]
    return Sketch(ordered, [value for value in ordered if value in routers])


def _fault(values: Values, value: Value, routes: bool) -> Refusal | None:
    reach = values.length // 2
    if value.kind == "unusable":
        return Refusal(value.detail, value.where)
    if routes and (value.first, value.last) != (0, values.length - 1):
        return Refusal("its Python code looks at a choice that is not made for each token", value.where)
    for track in values.tracks.get(value, []):
        times = time_of(track.last)
        if len(track.early) > reach or (times[times != NO_TIME] < value.last - reach).any():
            return TooShort(MIXES_POSITIONS, value.where)
        if track.early and track.run < 3 and value.last > reach:
            return TooShort(MIXES_POSITIONS, value.where)
        moving = track.last[(times == NO_TIME) & (track.change != 0)]
        if len(moving) and any(isinstance(values.sources[number], Value) for number in _distinct(source_of(moving))):
            return TooShort(MIXES_POSITIONS, value.where)
    return None


def _operand(values: Values, value: Value, track: Track) -> Operand:
    everything = _every(len(track.last))
    operand = _pieces(values, value.last, track.last, track.last - track.change, everything)
    operand.start = value.first + len(track.early)
    timed = time_of(track.last) != NO_TIME
    for time, row in enumerate(track.early, value.first):
        expected = track.last - timed * ((value.last - time) << 32)
        if len(targets := np.flatnonzero((row != expected) | (~timed & (track.change != 0)))):
            operand.early[time] = _pieces(values, time, row[targets], row[targets], targets)
    return operand


def _pieces(values: Values, time: int, codes: np.ndarray, earlier: np.ndarray, targets: np.ndarray) -> Operand:
    operand, kinds = Operand(len(codes), [], []), codes >> 32 << 20 | source_of(earlier)
    distinct = _distinct(kinds)
    for kind in distinct:
        chosen = kinds == kind if len(distinct) > 1 else slice(None)
        own, before = codes[chosen], earlier[chosen]
        source, places = values.sources[source_of(own[0])], _compact(targets[chosen])
        if isinstance(source, Slot):
            moved = values.sources[source_of(before[0])], _compact(column_of(before))
            operand.constants.append(Entries(source, _compact(column_of(own)), *moved, places))
        else:
            lag = 0 if source.last == NO_TIME else time - int(time_of(own[0]))
            operand.readings.append(Reading(source, lag, _compact(column_of(own)), places))
    return operand


def _sources(value: Value) -> Iterator[Value]:
    for operand in value.operands:
        for form in (operand, *operand.early.values()):
            yield from (reading.source for reading in form.readings)
    if value.kind == "attend":
        waiting, seen = [part for pair in value.detail.heads for part in pair], set()
        while waiting:
            if isinstance(part := waiting.pop(), Head):
                yield part.value
            elif isinstance(part, Formula) and part not in seen:
                seen.add(part)
                waiting += part.operands


def _first_to_look_ahead(needed: set[Value]) -> str:
    late = [value for value in needed if value.first > 0]
    return min(late or needed, key=lambda value: (not value.where, value.step)).where


def _distinct(numbers: np.ndarray) -> np.ndarray:
    return numbers[:1] if numbers.min() == numbers.max() else np.unique(numbers)


@cache
def _every(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.int32)


def _compact(columns: np.ndarray) -> np.ndarray:
    """Most lists of columns are all of them, in order. Sharing those keeps a stored sketch small."""
    every = _every(len(columns))
    return every if np.array_equal(columns, every) else columns.astype(np.int32)
