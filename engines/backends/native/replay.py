"""The loop that every compute thread runs over a recorded step, without the GIL.

One operation is open at a time, and each thread is dealt an unbroken run of its items. A thread claims its own from
the front, and then the others' from the back, so nobody waits for a thread that has not claimed any. Whoever finishes
last runs the small operations that follow, and opens the next.
"""

from engines.backends.native.compiler import Kernel, Words, helper
from engines.backends.native.intrinsics import (
    KERNEL_ARGUMENTS,
    address_of,
    atomic_load,
    atomic_store,
    atomic_subtract,
    call,
    call_kernel,
    compare_and_swap,
    pause,
    prefetch,
    shift,
    words,
)
from engines.backends.native.kernels.records import FIRST, LAST, ROW_COUNT, THREAD, Task

# An operation is a number of CALLS over the same items, an instruction for each. ROWS is the address of its row count,
# and WORK a row's cost in multiply-adds. Kernel 0 ends a step.
KERNEL, ROWS, FIXED_ITEMS, ITEMS_A_ROW, WORK, CALLS, ARGUMENTS = range(7)
#: In place of a kernel: unless the row count is 0, go back by the first argument's number of instructions.
REPEAT = 1
INSTRUCTION_WORDS = ARGUMENTS + KERNEL_ARGUMENTS

#: Words between records that different threads write.
LINE = 16
# The words that the threads share. A line for each thread follows: its unclaimed items, as `end << 32 | first`.
UNFINISHED, OPEN, RUNNING, THREADS, YIELD = range(5)

_WORTH_SHARING = 60_000  # less work than this is done before another thread could help
_PARTS = 3  # a claim is this fraction of what is left: few claims, and small ones at the end
_SPINS_A_YIELD = 64
_IDLE_SPINS = 1000 * _SPINS_A_YIELD  # a few milliseconds: longer than the Python between two steps


@helper
def _unclaimed(shared: Words, thread: int) -> Words:
    return shift(shared, LINE * (1 + thread))


@helper
def _claim(shared: Words, task: Task, threads: int) -> bool:
    for turn in range(threads):
        run = _unclaimed(shared, (task[THREAD] + turn) % threads)
        seen = atomic_load(run)
        first, end = seen & 0xFFFF_FFFF, seen >> 32
        count = (end - first + _PARTS - 1) // _PARTS
        if count and compare_and_swap(run, seen, seen - (count << 32) if turn else seen + count):
            task[FIRST], task[LAST] = (end - count, end) if turn else (first, first + count)
            return True
    return False


@helper
def _run(operation: Words, task: Task) -> None:
    task[ROW_COUNT] = words(operation[ROWS])[0]
    for index in range(operation[CALLS]):
        instruction = shift(operation, index * INSTRUCTION_WORDS)
        call_kernel(instruction[KERNEL], task, shift(instruction, ARGUMENTS))


@helper
def _after(operation: Words) -> Words:
    return shift(operation, operation[CALLS] * INSTRUCTION_WORDS)


@helper
def _advance(shared: Words, task: Task, threads: int, operation: Words) -> None:
    while operation[KERNEL]:
        for line in range(0, 4 * INSTRUCTION_WORDS, 8):  # the weights have pushed the table out of the cache
            prefetch(shift(_after(operation), line))
        rows = words(operation[ROWS])[0]
        if operation[KERNEL] == REPEAT:
            operation = shift(operation, -operation[ARGUMENTS] * INSTRUCTION_WORDS) if rows else _after(operation)
            continue
        items = operation[FIXED_ITEMS] + operation[ITEMS_A_ROW] * rows
        if threads > 1 and items > 1 and operation[WORK] * rows >= _WORTH_SHARING:
            shared[OPEN], shared[UNFINISHED] = address_of(operation), items
            for thread in range(threads):  # the last run is never empty, so the operation cannot close before this
                first, end = items * thread // threads, items * (thread + 1) // threads
                atomic_store(_unclaimed(shared, thread), end << 32 | first)
            return
        if rows:
            task[FIRST], task[LAST] = 0, items
            _run(operation, task)
        operation = _after(operation)
    atomic_store(shift(shared, RUNNING), 0)


@Kernel
def replay(shared: Words, task: Task, program: int) -> None:
    """With a program, run it to its end. With 0, help with whatever runs, until nothing has for a while."""
    threads = shared[THREADS]
    if program:
        atomic_store(shift(shared, RUNNING), 1)
        _advance(shared, task, threads, words(program))
    operation, done, spins = words(0), 0, 0
    while True:
        if _claim(shared, task, threads):
            if not done:  # read only now: the operation cannot close until these items are reported
                operation = words(shared[OPEN])
            _run(operation, task)
            done += task[LAST] - task[FIRST]
        elif done:
            if atomic_subtract(shift(shared, UNFINISHED), done) == done:
                _advance(shared, task, threads, _after(operation))
            done = spins = 0
        elif (program or spins > _IDLE_SPINS) and not atomic_load(shift(shared, RUNNING)):
            return
        else:
            spins += 1
            pause()
            if spins % _SPINS_A_YIELD == 0:
                call(shared[YIELD], ())
