"""A recorded step: the table of instructions, and the buffers that they name."""

import struct
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from engines.backends.native.compiler import Kernel
from engines.backends.native.memory import address, aligned, round_up
from engines.backends.native.replay import INSTRUCTION_WORDS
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


Argument = Value | np.ndarray | tuple[int, ...] | float | int


class Program:
    def __init__(self) -> None:
        self._instructions: list[list[int]] = []
        self._free: defaultdict[int, list[np.ndarray]] = defaultdict(list)
        self._kept: list[object] = []  # everything whose address is in the table
        self._records, self._records_used = np.empty(0, np.int64), 0

    def value(self, width: int, rows: int) -> Value:
        # Tiles write whole panels; the extra cache line keeps rows from all falling in one cache set.
        stride = round_up(width) + 16
        free = self._free[stride]
        array = free.pop() if free else self.keep(aligned(MAX_ROWS * stride, np.float32))
        return Value(address(array), stride, width, rows, _Buffer(array, free))

    def keep(self, array: np.ndarray) -> np.ndarray:
        self._kept.append(array)
        return array

    def emit(
        self, kernel: Kernel, rows: int, work: int, *arguments: Argument, items: int = 0, per_row: int = 1
    ) -> None:
        """Add a call. It has `items` items if given, else `per_row` for each row; `work` is a row's cost."""
        if len(arguments) != kernel.arity - 1:
            raise TypeError(f"The kernel takes {kernel.arity - 1} arguments, not {len(arguments)}.")
        header = [kernel.address, rows, items, 0 if items else per_row, work]
        self._instructions.append([*header, *map(self._word, arguments)])

    def finish(self) -> int:
        """The address of the finished table."""
        table = self.keep(aligned((len(self._instructions) + 1) * INSTRUCTION_WORDS, np.int64))
        for index, instruction in enumerate(self._instructions):
            table[index * INSTRUCTION_WORDS :][: len(instruction)] = instruction
        return address(table)

    def _word(self, argument: Argument) -> int:
        if isinstance(argument, Value):
            return self._record((argument.address, argument.stride, argument.width))
        if isinstance(argument, tuple):
            return self._record(argument)
        if isinstance(argument, np.ndarray):
            return address(self.keep(argument))
        if isinstance(argument, float):
            return struct.unpack("i", struct.pack("f", argument))[0]
        return argument

    def _record(self, words: tuple[int, ...]) -> int:
        if self._records_used + len(words) > len(self._records):
            self._records, self._records_used = self.keep(aligned(_RECORD_WORDS, np.int64)), 0
        record = self._records[self._records_used :][: len(words)]
        record[:] = words
        self._records_used += len(words)
        return address(record)
