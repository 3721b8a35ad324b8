"""Makes nodes of a sketch's values. It makes plain ones, and many: tidying is left to `simplifying`."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from engines.compiler.binding.masks import Masks
from engines.compiler.binding.stretch import Stretch
from engines.compiler.following.sketch import Entries, Head, Operand, Reading, Sketch, Value
from engines.compiler.ir import Heads, Node, Read, Reduction, apply, attribute, constant, join, ordered
from engines.compiler.recording.tape import Tape
from engines.compiler.refusal import Refusal

_TINY_MATRIX = 1024  # weights; many products with such a one are quicker as one multiplication and sum


class Bound(NamedTuple):
    logits: Read
    routers: list[Node]

    @property
    def nodes(self) -> list[Node]:
        return ordered([self.logits, *(router.whole for router in self.routers)])


def bind(sketch: Sketch, short: Tape, long: Tape) -> Bound:
    binder = _Binder(Stretch(short, long), sketch.values)
    for value in sketch.values:
        binder.define(value)
    return Bound(binder.nodes[sketch.values[-1]].whole, [binder.nodes[value] for value in sketch.routers])


class _Binder:
    def __init__(self, stretch: Stretch, values: Sequence[Value]) -> None:
        self._stretch, self._masks = stretch, Masks(stretch)
        # A value may read a later one from an earlier position, so each starts as a join whose parts are to come.
        self.nodes = {value: Node("join", value.width, [], None, value.where, value.step) for value in values}
        self._tables: dict[object, tuple[Tensor, np.ndarray]] = {}

    def define(self, value: Value) -> None:
        self.nodes[value].inputs = self._parts(value)
        for read in self.nodes[value].inputs:
            attribute(read, value.where, value.step)

    def _parts(self, value: Value) -> list[Read]:
        if value.kind == "ids":
            return [Node("token", 1).whole]
        if value.kind == "attend":
            return [self._attend(value, *pair) for pair in value.detail.heads]
        if value.kind in ("linear", "lookup"):
            return self._products(value)
        reads = [self._operand(value, operand) for operand in value.operands]
        match value.kind, value.detail:
            case "map", "where":
                return [_where(*reads)]
            case "map", function:
                return [apply(function, *reads)]
            case "reduce", (function, size):
                return [_reduced(reads[0], function, size)]
            case "dot", size:
                return [_reduced(apply("mul", *reads), "sum", size)]
            case "top", detail:
                return [Node("top", value.width, reads, detail).whole]
            case "pick", (size, count):
                groups = constant(torch.arange(value.width) // count * size)
                return [Node("pick", value.width, [reads[0], apply("add", reads[1], groups)]).whole]
        return reads

    def _products(self, value: Value) -> list[Read]:
        x, which = self._operand(value, value.operands[0]), value.operands[1]
        forms = [entries for form in (which, *which.early.values()) for entries in form.constants]
        weights = self._stretch.matrices([slot for entries in forms for slot in (entries.slot, entries.earlier_slot)])
        if value.kind == "lookup":
            return [Node("table", weights.shape[1], [x[at : at + 1]], weights).whole for at in range(len(x))]
        (size, outputs), batch = weights.shape[-2:], weights.shape[:-2]
        now, before = ([weights[np.unravel_index(at, batch)].T for at in ats] for ats in forms[0][1:4:2])
        if any(new.data_ptr() != old.data_ptr() and not new.equal(old) for new, old in zip(now, before, strict=True)):
            raise Refusal("its weights change with the position", value.where)
        if len(now) > 1 and size * outputs <= _TINY_MATRIX:
            columns = np.arange(len(x)).reshape(-1, 1, size).repeat(outputs, 1).ravel()
            return [_reduced(apply("mul", x[columns], constant(torch.stack(now))), "sum", size)]
        return [Node("linear", outputs, [x[at * size : (at + 1) * size]], (own,)).whole for at, own in enumerate(now)]

    def _attend(self, value: Value, formula: Any, values: Head) -> Read:
        softmaxes, parts = self._masks.read(formula, value)
        results = []
        for dots, cap, window, bias, weight, gates in softmaxes:
            scale, queries, keys = dots[0][1], [], []
            for number, factor in dots:
                query, key = map(self._head, parts[number].operands)
                queries.append(query if factor == scale else apply("mul", query, constant(factor / scale, len(query))))
                keys.append(key)
            inputs = [join(queries), join(keys), self._head(values)]
            size = max(map(len, inputs))  # the kernels have one size for keys and values
            inputs = [x if len(x) == size else join([x, constant(0, size - len(x))]) for x in inputs]
            heads = Heads(1, size, scale, cap, window, None if bias is None else bias[None])
            result = Node("attend", size, inputs, heads).whole[: values.size]
            factors = [self._head(parts[gate])[np.zeros(values.size, np.int32)] for gate in gates]
            results.append(reduce(lambda x, y: apply("mul", x, y), [*factors, constant(weight, values.size)], result))
        return reduce(lambda x, y: apply("add", x, y), results)

    def _head(self, head: Head) -> Read:
        return Read(self.nodes[head.value], np.arange(head.index * head.size, (head.index + 1) * head.size))

    def _operand(self, value: Value, operand: Operand) -> Read:
        lasts = value.last >= self._stretch.short.length // 2
        tables = [self._table(entries, value.last + 1 - operand.start, lasts) for entries in operand.constants]
        read = self._assembled(operand, [_by_position(rows, operand.start)[columns] for rows, columns in tables])
        for time, early in operand.early.items():
            given = [self._table(entries, 1, False) for entries in early.constants]
            if not early.readings and _agrees(operand, tables, time, early, given):
                continue
            mask = torch.zeros(time + 2, 2)
            mask[time, 1] = 1
            chosen = _by_position(mask, 0)[np.isin(np.arange(operand.width), early.targets).astype(np.int32)]
            special = self._assembled(early, [constant(rows[0])[columns] for rows, columns in given], operand.width)
            read = _where(chosen, special, read)
        return read

    def _assembled(self, operand: Operand, constants: Sequence[Read], width: int = 0) -> Read:
        parts = [*map(self._reading, operand.readings), *constants]
        if len(parts) == 1 and len(parts[0]) >= width:
            return parts[0]
        places = np.zeros(width or operand.width, np.int32)
        places[operand.targets] = range(operand.width)
        return join(parts)[places]

    def _reading(self, reading: Reading) -> Read:
        read = Read(self.nodes[reading.source], reading.columns)
        if not reading.lag:
            return read
        columns, places = np.unique(reading.columns, return_inverse=True)
        return Node("previous", len(columns), [Read(read.node, columns)], reading.lag).whole[places]

    def _table(self, entries: Entries, span: int, lasts: bool) -> tuple[Tensor, np.ndarray]:
        """Layers read one rotary table in the same way, and it is large."""
        if entries.slot != entries.earlier_slot or not lasts or entries.columns is entries.earlier_columns:
            return self._stretch.table(entries, span, lasts)
        step, given = self._stretch.short.steps[entries.slot.step], self._stretch.counterpart(entries.slot)
        sources = step.operands[entries.slot.operand], given.operands[entries.slot.operand]
        if (key := (*sources, span, entries.columns.tobytes(), entries.earlier_columns.tobytes())) not in self._tables:
            self._tables[key] = self._stretch.table(entries, span, lasts)
        return self._tables[key]


def _agrees(operand: Operand, tables: Any, time: int, early: Operand, given: Any) -> bool:
    """Whether the usual form gives these early constants anyway, as it does for the zeros before a text."""
    usual = torch.full((operand.width,), torch.nan)
    for reading in operand.readings:
        usual[reading.targets] = 0.0 if reading.lag > time else torch.nan
    for entries, (rows, columns) in zip(operand.constants, tables, strict=True):
        usual[entries.targets] = rows[0][columns]
    pairs = zip(early.constants, given, strict=True)
    return all(torch.equal(usual[entries.targets], rows[0][columns]) for entries, (rows, columns) in pairs)


def _by_position(rows: Tensor, start: int) -> Read:
    if len(rows) == 1:
        return constant(rows[0])
    rows = torch.cat([rows[:1].expand(start, -1), rows]) if start > 0 else rows
    return Node("table", rows.shape[1], [], rows).whole


def _reduced(x: Read, function: str, size: int) -> Read:
    return Node("reduce", len(x) // size, [x], Reduction(function, size)).whole


def _where(condition: Read, x: Read, y: Read) -> Read:
    return apply("add", apply("keep", x, condition), apply("drop", y, condition))
