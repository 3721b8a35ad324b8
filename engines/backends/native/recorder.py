"""`Ops` that compute nothing: each adds its kernel calls to a program."""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from engines.backends.native.compiler import Kernel
from engines.backends.native.integer_tiles import INT8_WORDS
from engines.backends.native.kernels import (
    attention,
    matrices,
    mixers,
    pointwise,
    records,
    recurrence,
    routing,
    rowwise,
)
from engines.backends.native.memory import address, aligned, round_up
from engines.backends.native.packing import Packed, groups, panels
from engines.backends.native.program import Argument, Program, Value, float_bits
from engines.backends.native.state import StateLayout
from engines.errors import LoadError
from engines.layers import (
    Activation,
    Carry,
    Columns,
    Constant,
    History,
    KeyValues,
    Layer,
    Matrix,
    Operand,
    Rotary,
    Scoring,
    Turn,
)
from engines.runner import MAX_ROWS

# Rough costs of one number, in multiply-adds of a matrix product. They only decide how work is shared out.
_CHEAP, _COSTLY = 4, 16
_DEPENDS_ON_POSITION = 1 << 22


class WiringError(LoadError, ValueError):
    """Kernels check no bounds, so a family's mistakes must be caught as it is recorded."""


class Recorder:
    """Positions, routing and the addresses of state are read from `batch` and from buffers when the step runs."""

    def __init__(
        self,
        packed: Mapping[Matrix, Packed],
        batch: int,
        rows: int,
        context_length: int,
        vocab_size: int,
        cache_bytes: int,
        threads: int,
    ) -> None:
        self.program, self.layout = Program(), StateLayout()
        self._packed, self._batch, self._rows = packed, batch, rows
        self._context_length, self._cache_bytes, self._threads = context_length, cache_bytes, threads
        self._vocab_size = vocab_size
        self._turns: dict[Rotary, Value] = {}
        self._scratch: dict[int, Value] = {}
        self._runs: dict[tuple[Columns | int, ...], np.ndarray] = {}

    def lookup(self, table: Matrix, by: str) -> Value:
        if table.outputs < (needed := self._vocab_size if by == "token" else self._context_length):
            raise WiringError(f"A table with {table.outputs} rows is looked up by {by}, which needs {needed}.")
        out, packed = self.program.value(table.inputs, self._rows), self._packed[table]
        key, item_bytes = records.TOKEN if by == "token" else records.POSITION, matrices.ITEM_BYTES[packed.precision]
        arguments = out, self._batch, key, packed.data, item_bytes, panels(table)
        self.program.emit_rowwise(matrices.lookup, out.rows, out.width * _COSTLY, *arguments)
        return out

    def linear(self, x: Value, matrix: Matrix) -> Value:
        return self._product(x, matrix, self._packed[matrix].data, 0)

    def split(self, x: Value, widths: Sequence[int]) -> Sequence[Value]:
        _expect_width(x, sum(widths))
        return [
            replace(x, address=x.address + 4 * start, width=width, quantized=None)
            for start, width in zip(accumulate(widths, initial=0), widths, strict=False)
        ]

    def add(self, x: Value, y: Value | Constant) -> Value:
        return self.apply("add", [(x, None), (y, None)])

    def multiply(self, x: Value, y: Value | Constant) -> Value:
        return self.apply("mul", [(x, None), (y, None)])

    def activate(self, x: Value, kind: Activation) -> Value:
        return self.apply(kind, [(x, None)])

    def clamp(self, x: Value, lowest: float, highest: float) -> Value:
        return self._map(rowwise.clamp, x, float(lowest), float(highest))

    def normalize(self, x: Value, weight: Constant, epsilon: float, centre: bool) -> Value:
        size = len(weight.tensor)
        _expect_width(x, round_up(x.width, size))
        return self._map(rowwise.normalize, x, _array(weight), size, float(epsilon), centre)

    def rotate(self, x: Value, rotary: Rotary) -> Value:
        pairs = len(rotary.frequencies.tensor)
        _expect_width(x, round_up(x.width, 2 * pairs))
        if rotary not in self._turns:
            out = self._turns[rotary] = self.program.value(2 * pairs * rotary.pieces, self._rows)
            details = _array(rotary.frequencies), pairs, float(rotary.amplitude), rotary.pieces, rotary.block
            self.program.emit_rowwise(rowwise.turns, self._rows, out.width * _COSTLY**2, out, self._batch, *details)
        return self._map(rowwise.rotate, x, self._turns[rotary], pairs, rotary.pieces)

    def attend(
        self, queries: Value, keys: Value, values: Value, history: KeyValues, scoring: Scoring | None = None
    ) -> Value:
        heads, head_dim, pieces = history.heads, history.head_dim, history.pieces
        _expect_width(keys, heads * head_dim * pieces)
        _expect_width(values, keys.width)
        _expect_width(queries, round_up(queries.width, keys.width))
        scoring, item_bytes = scoring or Scoring(head_dim**-0.5), 4 if history.exact else self._cache_bytes
        bias, halved = (0, 0), heads % 2 == 1 and self._context_length > attention.HALVED_FROM
        if scoring.bias:
            bias = address(self.program.keep(_array(scoring.bias))), scoring.bias.tensor.shape[-1]
            _expect_shapes((scoring.bias, (queries.width // head_dim, bias[1])))
        offset = self.layout.add_history(attention.cache_bytes(heads, head_dim, pieces, item_bytes))
        shape = heads, head_dim, pieces, history.block, item_bytes, history.window
        cache = offset, *shape, float_bits(scoring.scale), float_bits(scoring.cap), *bias, halved
        self.program.emit_rowwise(
            attention.remember, self._rows, 4 * keys.width * _COSTLY, keys, values, self._batch, cache
        )
        scratch = self._thread_scratch(attention.scratch_floats(head_dim, self._context_length * pieces))
        wide = self.program.value(queries.width + halved * (queries.width + 4 * queries.width // head_dim), self._rows)
        out = replace(wide, width=queries.width)
        arguments = out, queries, self._batch, cache, scratch
        self.program.emit(attention.attend, self._rows, _DEPENDS_ON_POSITION, *arguments, per_row=heads << halved)
        if halved:
            self.program.emit_rowwise(attention.merge_halves, out.rows, out.width * _CHEAP, out, self._batch, head_dim)
        return out

    def mix_history(self, x: Value, history: History, taps: Constant, mixing: Constant, gain: Constant) -> Value:
        heads, side, _ = mixing.tensor.shape
        _expect_width(x, history.width)
        _expect_shapes((taps, (side, x.width)), (gain, (x.width,)), (mixing, (heads, side, side)))
        if side < self._context_length or x.width % heads:
            raise WiringError(f"A mixer of {side} positions and {heads} heads does not fit this context and width.")
        offset = self.layout.add_history(4 * records.PAGE * history.width)
        self.program.emit_rowwise(mixers.remember, self._rows, x.width * _CHEAP, x, self._batch, offset)
        out = self.program.value(x.width, self._rows)
        arguments = out, self._batch, offset, _array(taps), _array(mixing), _array(gain), heads, side
        self.program.emit(mixers.mix_history, self._rows, _DEPENDS_ON_POSITION, *arguments)
        return out

    def convolve(self, x: Value, carry: Carry, taps: Constant) -> Value:
        _expect_shapes((taps, (carry.rows + 1, x.width)))
        return self._carried(mixers.convolve, x, carry, _CHEAP, (), (_array(taps), carry.rows))

    def scan(self, x: Value, step: Value, write: Value, read: Value, carry: Carry, decay: Constant) -> Value:
        _expect_shapes((decay, (carry.rows, x.width)))
        for value, width in ((step, x.width), (write, carry.rows), (read, carry.rows)):
            _expect_width(value, width)
        return self._carried(mixers.scan, x, carry, _COSTLY, (step, write, read), (_array(decay),))

    def mix_experts(self, x: Value, scores: Value, experts: Sequence[Layer], chosen: int) -> Value:
        _expect_width(scores, len(experts))
        if not 0 < chosen <= len(experts):
            raise WiringError(f"Cannot choose {chosen} of {len(experts)} experts.")
        counts, choices = np.zeros(len(experts), np.int64), np.zeros(chosen, np.int64)
        rows, weights = np.zeros((len(experts), MAX_ROWS), np.int64), np.zeros((len(experts), MAX_ROWS), np.float32)
        out, on_tie = self.program.value(x.width, x.rows), ctypes.cast(routing.settle_tie, ctypes.c_void_p).value or 0
        lists = counts, rows, Value(address(weights), MAX_ROWS, MAX_ROWS)
        self.program.emit(routing.route, x.rows, 0, out, scores, *lists, choices, chosen, on_tie, items=1)
        for index, expert in enumerate(experts):
            y = expert(self, self.gather(x, rows[index], address(counts[index:])))
            _expect_width(y, x.width)
            self.program.emit(routing.scatter_add, y.rows, y.width * _CHEAP, out, y, rows[index], weights[index])
        return out

    def tokens(self) -> Value:
        out = self.program.value(1, self._rows)
        self.program.emit_rowwise(rowwise.tokens, out.rows, _CHEAP, out, self._batch)
        return out

    def table(self, table: Constant, index: Value | None = None) -> Value:
        count, width = table.tensor.shape
        out = self.program.value(width, index.rows if index else self._rows)
        arguments = out, self._batch, index or 0, _array(table), count
        self.program.emit_rowwise(rowwise.table, out.rows, width * _CHEAP, *arguments)
        return out

    def apply(self, function: str, operands: Sequence[Operand]) -> Value:
        source, columns = next((x, columns) for x, columns in operands if isinstance(x, Value))
        out = self.program.value(len(columns.tensor) if columns else source.width, source.rows)
        return self._apply_into(out, function, operands)

    def join(self, parts: Sequence[Value]) -> Value:
        widths = [part.width for part in parts]
        out = self.program.value(sum(widths), parts[0].rows)
        for target, part in zip(self.split(out, widths), parts, strict=True):
            self._apply_into(target, "copy", [(part, None)])
        return out

    def reduce(self, x: Value, function: str, size: int, inner: int) -> Value:
        _expect_width(x, round_up(x.width, size * inner))
        return self._map(rowwise.reduce, x, size, inner, function == "amax", width=x.width // size)

    def top(self, x: Value, size: int, count: int) -> Value:
        _expect_width(x, round_up(x.width, size))
        return self._map(routing.top, x, size, count, width=x.width // size * count)

    def pick(self, x: Value, columns: Value) -> Value:
        return self._map(rowwise.pick, x, columns, width=columns.width)

    def switch(self, x: Value, matrices: Sequence[Matrix], choice: Value) -> Value:
        """Rows are sorted by their choice, so that each chosen matrix is read once."""
        if len({(matrix.outputs, matrix.inputs, matrix.exact) for matrix in matrices}) != 1:
            raise WiringError("The matrices of a switch must have one shape and precision.")
        order, places, ends = (np.zeros(size, np.int64) for size in (MAX_ROWS, MAX_ROWS, len(matrices)))
        weights = np.array([address(self.program.keep(self._packed[matrix].data)) for matrix in matrices], np.int64)
        self.program.emit(routing.sort_rows, x.rows, 0, choice, len(matrices), order, places, ends, items=1)
        return self.gather(self._product(self.gather(x, order, x.rows), matrices[0], weights, ends), places, x.rows)

    def recur(self, inputs: Sequence[Value], carries: Sequence[Carry], turn: Turn) -> Sequence[Value]:
        program, wave, count = self.program, np.zeros(MAX_ROWS, np.int64), np.zeros(1, np.int64)
        rows, offsets = address(count), [self.layout.add_carry(4 * carry.width) for carry in carries]

        def exchange(states: Sequence[Value], store: bool) -> Sequence[Value]:
            for state, carry, offset in zip(states, carries, offsets, strict=True):
                _expect_width(state, carry.rows * carry.width)
                arguments = state, self._batch, wave, offset, store
                program.emit_rowwise(recurrence.exchange, rows, state.width * _CHEAP, *arguments)
            return states

        program.emit(recurrence.first_wave, self._rows, 0, self._batch, wave, count, items=1)
        with program.repeating(rows):
            own = [self.gather(x, wave, rows) for x in inputs]
            results, states = turn(self, own, exchange([program.value(c.width, rows) for c in carries], store=False))
            exchange(states, store=True)
            outputs = [program.lasting_value(result.width, self._rows) for result in results]
            for out, result in zip(outputs, results, strict=True):
                program.emit_rowwise(recurrence.scatter, rows, out.width * _CHEAP, out, result, wave)
            program.emit(recurrence.next_wave, self._rows, 0, self._batch, wave, count, items=1)
        return outputs

    def gather(self, x: Value, sources: np.ndarray | int, rows: int) -> Value:
        """The rows of `x` that `sources` will list; `rows` is the address of their count."""
        out = self.program.value(x.width, rows)
        self.program.emit(rowwise.gather, rows, x.width * _CHEAP, out, x, sources)
        return out

    def _map(self, kernel: Kernel, x: Value, *arguments: Argument, width: int = 0) -> Value:
        out = self.program.value(width or x.width, x.rows)
        self.program.emit_rowwise(kernel, x.rows, x.width * _CHEAP, out, x, *arguments)
        return out

    def _carried(
        self, kernel: Kernel, x: Value, carry: Carry, cost: int, inputs: Sequence[Value], details: Sequence[Argument]
    ) -> Value:
        _expect_width(x, carry.width)
        out, offset = self.program.value(x.width, self._rows), self.layout.add_carry(4 * carry.rows * carry.width)
        work, strips = carry.rows * carry.width * cost, -(-x.width // mixers.STRIP)
        self.program.emit(kernel, self._rows, work, out, x, *inputs, self._batch, offset, *details, items=strips)
        return out

    def _quantized(self, x: Value) -> Value:
        if x.quantized is None:
            count = groups(x.width)
            x.quantized = self.program.value(count * INT8_WORDS, x.rows)
            self.program.emit_rowwise(matrices.quantize, x.rows, x.width * _CHEAP, x.quantized, x, count)
        return x.quantized

    def _product(self, x: Value, matrix: Matrix, weights: np.ndarray, ends: np.ndarray | int) -> Value:
        _expect_width(x, matrix.inputs)
        if (precision := self._packed[matrix].precision) == "int8":
            kernel, source, detail = matrices.int8_product, self._quantized(x), groups(x.width)
        else:
            kernel, source, detail = matrices.float_product, x, matrices.ITEM_BYTES[precision]
        out, work = self.program.value(matrix.outputs, x.rows), matrix.outputs * matrix.inputs
        self.program.emit(kernel, x.rows, work, out, source, weights, detail, ends, items=panels(matrix))
        return out

    def _apply_into(self, out: Value, function: str, operands: Sequence[Operand]) -> Value:
        """A function of one operand is given it twice."""
        views, key = [], []
        for source, columns in (operands[0], operands[-1]):
            if isinstance(source, Constant):
                source = Value(address(self.program.keep(_array(source))), 0, source.tensor.numel())
            if columns is None:
                _expect_width(source, out.width)
            elif len(listed := _array(columns)) != out.width or not 0 <= listed.min() <= listed.max() < source.width:
                raise WiringError(f"The columns that {function} reads do not fit rows of width {source.width}.")
            views.append(source)
            key.append(columns or out.width)
        if tuple(key) not in self._runs:
            lists = [np.arange(read) if isinstance(read, int) else _array(read) for read in key]
            self._runs[tuple(key)] = pointwise.runs(*lists)
        work = out.width * (_CHEAP if function in ("copy", "add", "sub", "mul", "neg") else _COSTLY)
        self.program.emit_rowwise(pointwise.kernel(function), out.rows, work, out, *views, self._runs[tuple(key)])
        return out

    def _thread_scratch(self, floats: int) -> Value:
        """A row for each thread, shared by the layers that need this much."""
        if (size := round_up(floats)) not in self._scratch:
            array = self.program.keep(aligned(self._threads * size, np.float32))
            self._scratch[size] = Value(address(array), size, size)
        return self._scratch[size]


def _array(constant: Constant) -> np.ndarray:
    return constant.tensor.numpy()


def _expect_width(x: Value, width: int) -> None:
    if x.width != width:
        raise WiringError(f"A layer that needs rows of width {width} was given rows of width {x.width}.")


def _expect_shapes(*expected: tuple[Constant, tuple[int, ...]]) -> None:
    for constant, shape in expected:
        if constant.tensor.shape != shape:
            raise WiringError(f"A layer that needs weights {list(shape)} was given {list(constant.tensor.shape)}.")
