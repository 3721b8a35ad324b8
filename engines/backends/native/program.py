"""A recorded step: the table of instructions, and the buffers that they name."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from engines.backends.native.compiler import Kernel
from engines.backends.native.memory import address, aligned, mapped, round_up
from engines.backends.native.replay import INSTRUCTION_WORDS, REPEAT
from engines.runner import MAX_ROWS

_RECORD_WORDS = 4096


class _Buffer:
    """Goes back to the free list once no layer refers to it. Replay keeps the recorded order, so that is safe."""

    def __init__(self, array: np.ndarray, free: list[np.ndarray]) -> None:
        self.array, self._free = array, free

    def __del__(self) -> None:
        self._free.append(self.array)


@dataclass(eq=False)
class Value:
    """Activations while recording: where they will be, and where their number of rows will be."""

    address: int
    stride: int
    width: int
    rows: int = 0
    buffer: _Buffer | None = None
    quantized: "Value | None" = None

    @property
    def array(self) -> np.ndarray:
        """[MAX_ROWS, width], to read after a step."""
        assert self.buffer is not None
        start = (self.address - address(self.buffer.array)) // 4
        return self.buffer.array.reshape(MAX_ROWS, -1)[:, start : start + self.width]


Argument = Value | np.ndarray | tuple[int, ...] | float | int


def float_bits(number: float) -> int:
    return struct.unpack("i", struct.pack("f", number))[0]


@dataclass
class Operation:
    """What the threads share out at one time."""

    rows: int
    items: int
    per_row: int
    work: int
    calls: list[list[int]]
    rowwise: bool = False


class Program:
    def __init__(self) -> None:
        self._operations: list[Operation] = []
        self._free: defaultdict[int, list[np.ndarray]] = defaultdict(list)
        self._kept: list[object] = []  # everything whose address is in the table
        self._used_in_loop: set[int] = set()
        self._records, self._records_used = np.empty(0, np.int64), 0

    def value(self, width: int, rows: int) -> Value:
        value = self._value(width, rows, avoided=set())
        self._used_in_loop.add(value.address)
        return value

    def lasting_value(self, width: int, rows: int) -> Value:
        """Within `repeating`: a buffer that the next round does not write over."""
        return self._value(width, rows, avoided=self._used_in_loop)

    def _value(self, width: int, rows: int, avoided: set[int]) -> Value:
        # Tiles write whole panels; the extra cache line keeps rows from all falling in one cache set.
        stride = round_up(width) + 16
        free = self._free[stride]
        usable = [index for index, array in enumerate(free) if address(array) not in avoided]
        array = free.pop(usable[-1]) if usable else self.keep(mapped(4 * MAX_ROWS * stride).view(np.float32))
        return Value(address(array), stride, width, rows, _Buffer(array, free))

    def keep(self, array: np.ndarray) -> np.ndarray:
        self._kept.append(array)
        return array

    def emit(
        self, kernel: Kernel, rows: int, work: int, *arguments: Argument, items: int = 0, per_row: int = 1
    ) -> None:
        """Add a call. It has `items` items if given, else `per_row` for each row; `work` is a row's cost."""
        self._operations.append(Operation(rows, items, 0 if items else per_row, work, [self._call(kernel, arguments)]))

    def emit_rowwise(self, kernel: Kernel, rows: int, work: int, *arguments: Argument) -> None:
        """Add a call in which no row touches another's numbers. Neighbours of this kind become one operation."""
        last = self._operations[-1] if self._operations else None
        if last and last.rowwise and last.rows == rows:
            last.work += work
            last.calls.append(self._call(kernel, arguments))
        else:
            self.emit(kernel, rows, work, *arguments)
            self._operations[-1].rowwise = True

    @contextmanager
    def repeating(self, rows: int) -> Iterator[None]:
        """The calls added meanwhile run again for as long as they leave the count at `rows` above 0."""
        start, self._used_in_loop = len(self._operations), set()
        yield
        calls = sum(len(operation.calls) for operation in self._operations[start:])
        self._operations.append(Operation(rows, 0, 0, 0, [[REPEAT, calls]]))

    def mark(self) -> int:
        """The place of the next operation. From there on no older buffer is reused, so that part can run again."""
        self._free = defaultdict(list)
        self._operations[-1].rowwise = False  # the next call must not join it
        return len(self._operations)

    def take(self, start: int) -> list[Operation]:
        """Remove the operations from a mark on."""
        taken, self._operations[start:] = self._operations[start:], []
        return taken

    def extend(self, operations: Iterable[Operation], rows: Mapping[int, int] = {}) -> None:
        """Add copies. `rows` maps the addresses of row counts to those that the copies read instead."""
        self._operations += [replace(old, rows=rows.get(old.rows, old.rows), rowwise=False) for old in operations]

    def finish(self, start: int = 0) -> int:
        """The address of a finished table, of the operations from a mark on."""
        calls = sum(len(operation.calls) for operation in self._operations[start:])
        table = self.keep(aligned((calls + 1) * INSTRUCTION_WORDS, np.int64))
        instructions = iter(table.reshape(calls + 1, -1))
        for operation in self._operations[start:]:
            sizes = [operation.rows, operation.items, operation.per_row, operation.work, len(operation.calls)]
            for kernel, *arguments in operation.calls:
                words = [kernel, *sizes, *arguments]
                next(instructions)[: len(words)] = words
        return address(table)

    def _call(self, kernel: Kernel, arguments: Sequence[Argument]) -> list[int]:
        if len(arguments) != kernel.arity - 1:
            raise TypeError(f"The kernel takes {kernel.arity - 1} arguments, not {len(arguments)}.")
        return [kernel.address, *map(self._word, arguments)]

    def _word(self, argument: Argument) -> int:
        if isinstance(argument, Value):
            return self._record((argument.address, argument.stride, argument.width))
        if isinstance(argument, tuple):
            return self._record(argument)
        if isinstance(argument, np.ndarray):
            return address(self.keep(argument))
        if isinstance(argument, float):
            return float_bits(argument)
        return argument

    def _record(self, words: tuple[int, ...]) -> int:
        if self._records_used + len(words) > len(self._records):
            self._records, self._records_used = self.keep(aligned(_RECORD_WORDS, np.int64)), 0
        record = self._records[self._records_used :][: len(words)]
        record[:] = words
        self._records_used += len(words)
        return address(record)
