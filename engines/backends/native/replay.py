"""The loop that every compute thread runs over a recorded step, without the GIL.

One operation is open at a time. Threads claim its tasks from a shared counter, so nobody waits for a thread that
has not claimed any. Whoever finishes the last task runs the small operations that follow, and opens the next.
"""

from engines.backends.native.compiler import Kernel, Words, helper
from engines.backends.native.intrinsics import (
    KERNEL_ARGUMENTS,
    address_of,
    atomic_decrement,
    atomic_load,
    atomic_store,
    call,
    call_kernel,
    compare_and_swap,
    pause,
    prefetch,
    shift,
    words,
)
from engines.backends.native.kernels.records import FIRST, LAST, ROW_COUNT, Task

# An instruction. ROWS is the address of its row count, and WORK a row's cost in multiply-adds. Kernel 0 ends a step.
KERNEL, ROWS, FIXED_ITEMS, ITEMS_A_ROW, WORK, ARGUMENTS = range(6)
INSTRUCTION_WORDS = ARGUMENTS + KERNEL_ARGUMENTS

# The words that the threads share; they fill one cache line.
UNCLAIMED, UNFINISHED, OPEN, TASKS, RUNNING, THREADS, YIELD = range(7)

_WORTH_SHARING = 60_000  # less work than this is done before another thread could help
_TASK_WORK = 600_000
_MOST_TASKS_A_THREAD = 24
_SPINS_A_YIELD = 64
_IDLE_SPINS = 1000 * _SPINS_A_YIELD  # a few milliseconds: longer than the Python between two steps


@helper
def _run(instruction: Words, task: Task, index: int, tasks: int) -> None:
    rows = words(instruction[ROWS])[0]
    items = instruction[FIXED_ITEMS] + instruction[ITEMS_A_ROW] * rows
    task[FIRST], task[LAST], task[ROW_COUNT] = items * index // tasks, items * (index + 1) // tasks, rows
    call_kernel(instruction[KERNEL], task, shift(instruction, ARGUMENTS))


@helper
def _advance(shared: Words, task: Task, instruction: Words) -> None:
    threads = shared[THREADS]
    while instruction[KERNEL]:
        for line in range(0, INSTRUCTION_WORDS, 8):  # the weights have pushed the table out of the cache
            prefetch(shift(instruction, 3 * INSTRUCTION_WORDS + line))
        rows = words(instruction[ROWS])[0]
        items, work = instruction[FIXED_ITEMS] + instruction[ITEMS_A_ROW] * rows, instruction[WORK] * rows
        if threads > 1 and items > 1 and work >= _WORTH_SHARING:
            tasks = min(items, threads * max(1, min(_MOST_TASKS_A_THREAD, work // (threads * _TASK_WORK))))
            shared[OPEN], shared[TASKS], shared[UNFINISHED] = address_of(instruction), tasks, tasks
            atomic_store(shift(shared, UNCLAIMED), tasks)
            return
        if rows:
            _run(instruction, task, 0, 1)
        instruction = shift(instruction, INSTRUCTION_WORDS)
    atomic_store(shift(shared, RUNNING), 0)


@Kernel
def replay(shared: Words, task: Task, program: int) -> None:
    """With a program, run it to its end. With 0, help with whatever runs, until nothing has for a while."""
    if program:
        atomic_store(shift(shared, RUNNING), 1)
        _advance(shared, task, words(program))
    spins = 0
    while True:
        unclaimed = atomic_load(shift(shared, UNCLAIMED))
        if unclaimed and compare_and_swap(shift(shared, UNCLAIMED), unclaimed, unclaimed - 1):
            # Read only now: the operation cannot close while this task is unfinished.
            instruction, tasks = words(shared[OPEN]), shared[TASKS]
            _run(instruction, task, tasks - unclaimed, tasks)
            if atomic_decrement(shift(shared, UNFINISHED)) == 1:
                _advance(shared, task, shift(instruction, INSTRUCTION_WORDS))
            spins = 0
        elif (program or spins > _IDLE_SPINS) and not atomic_load(shift(shared, RUNNING)):
            return
        else:
            spins += 1
            pause()
            if spins % _SPINS_A_YIELD == 0:
                call(shared[YIELD], ())
