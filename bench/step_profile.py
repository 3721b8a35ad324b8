"""Where the time of one stream's token goes, read from a clock inside the native step. Needs Linux or macOS."""

import argparse
import ctypes
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from statistics import median
from unittest.mock import patch

import numpy as np

from bench.contenders import Terrarium, Workload, read_bandwidth
from bench.families import SMALL_GPT2, UNREAD_BYTES, random_model
from bench.isolation import Isolated
from bench.report import machine, print_table
from engines.backends.native import recorder
from engines.backends.native.compiler import Kernel, Words
from engines.backends.native.intrinsics import address_of, call
from engines.backends.native.kernels import attention, matrices, mixers, shortlist
from engines.backends.native.kernels.records import ROW_COUNT, Task
from engines.backends.native.program import Argument, Operation, Program

PARTS = ["products", "shortlist", "attention or mixer", "other kernels", "between steps"]
_PRODUCTS, _SHORTLIST, _MIXING, _OTHER, _BETWEEN = range(len(PARTS))
_PART_OF = dict.fromkeys([matrices.int8_product, matrices.float_product], _PRODUCTS)
_PART_OF |= dict.fromkeys([shortlist.prepare, shortlist.bound, shortlist.choose, shortlist.rescore], _SHORTLIST)
_PART_OF |= dict.fromkeys([attention.attend, mixers.mix_history, mixers.convolve, mixers.scan], _MIXING)
# The words of a clock: a timespec, the last reading, the part under way, the steps, and each part's nanoseconds.
_SECONDS, _NANOSECONDS, _LAST, _PART, _STEPS, _SUMS = range(6)
_RUNS = [("smollm2-135m", 16), ("smollm2-135m", 1024), ("smollm2-360m", 16)]
_RUNS += [(SMALL_GPT2, 16), ("qed-base-v2", 16), ("aetheris", 16)]


@Kernel
def _turn_to(task: Task, clock_gettime: int, clock_id: int, clock: Words, part: int) -> None:
    """Add the time since the last call to the part under way, unless the step is a prefill."""
    call(clock_gettime, (clock_id, address_of(clock)))
    now = clock[_SECONDS] * 1_000_000_000 + clock[_NANOSECONDS]
    if task[ROW_COUNT] == 1:
        clock[_SUMS + clock[_PART]] += now - clock[_LAST]
        clock[_STEPS] += part == _BETWEEN
    clock[_LAST], clock[_PART] = now, part


class _ClockedProgram(Program):
    """Reads the clock wherever one part of the step gives way to another."""

    def __init__(self) -> None:
        super().__init__()
        self.clock = np.zeros(_SUMS + len(PARTS), np.int64)
        self._part, self._step_rows = _BETWEEN, 0

    def emit(
        self, kernel: Kernel, rows: int, work: int, *arguments: Argument, items: int = 0, per_row: int = 1
    ) -> None:
        self._step_rows = self._step_rows or rows  # the first call, the embedding's, has them all
        self._turn_to(_PART_OF.get(kernel, _OTHER))
        super().emit(kernel, rows, work, *arguments, items=items, per_row=per_row)

    def mark(self) -> int:
        self._part = -1  # what follows may be moved, so it needs a reading of its own
        return super().mark()

    def extend(self, operations: Iterable[Operation], rows: Mapping[int, int] = {}) -> None:
        super().extend(operations, rows)
        self._part = -1

    def finish(self, start: int = 0) -> int:
        self._turn_to(_BETWEEN)
        return super().finish(start)

    def _turn_to(self, part: int) -> None:
        if part != self._part:
            clock_gettime = ctypes.cast(ctypes.CDLL(None).clock_gettime, ctypes.c_void_p).value or 0
            super().emit(_turn_to, self._step_rows, 0, clock_gettime, time.CLOCK_MONOTONIC, self.clock, part, items=1)
            self._part = part


class Profiled(Terrarium):
    def __init__(self, model: str) -> None:
        self._program = _ClockedProgram()
        with patch.object(recorder, "Program", lambda: self._program):
            super().__init__(model, backend="native")

    def milliseconds(self, workload: Workload) -> list[float]:
        """A token's mean time in each of `PARTS`."""
        clock = self._program.clock
        clock[_STEPS:] = 0
        self.rate(workload)
        return (clock[_SUMS:] / clock[_STEPS] / 1e6).tolist()


def _row(model: str, depth: int, rounds: int) -> list[str]:
    with ExitStack() as stack:
        source = stack.enter_context(random_model(model)) if model in UNREAD_BYTES else model
        ours = stack.enter_context(closing(Isolated(Profiled, source)))
        read = ours.call("bytes_read") - UNREAD_BYTES.get(model, 0)
        taken = [
            [*ours.call("milliseconds", Workload(1, depth, 64)), 1000 * read / read_bandwidth()] for _ in range(rounds)
        ]
    return [model, f"{depth:,}", *(f"{median(column):.2f}" for column in zip(*taken, strict=True))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--model", help="profile only this one, at depth 16")
    options = parser.parse_args()
    runs = [(options.model, 16)] if options.model else _RUNS
    print(f"{machine()}\nMilliseconds a token\n")
    header = ["model", "depth", *PARTS, "bytes read ÷ bandwidth"]
    print_table(header, (_row(model, depth, options.rounds) for model, depth in runs))


if __name__ == "__main__":
    main()
