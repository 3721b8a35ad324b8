"""The compute threads, which all models share. They are plain threads: Numba's own need the GIL and die in a fork."""

import ctypes
import os
import sys
import threading
from functools import cache

import numpy as np

from engines.backends.native import replay
from engines.backends.native.kernels.records import THREAD
from engines.backends.native.memory import address, aligned
from engines.machine import compute_threads


class Team:
    """The caller of `run` is thread 0. The others spin while steps keep coming, and sleep otherwise."""

    def __init__(self, size: int) -> None:
        self.size = size
        # A CFUNCTYPE call releases the GIL.
        self._replay = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(replay.replay.address)
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def run(self, program: int) -> None:
        with self._running:
            if len(self._alarms) < self.size - 1:
                self._start()
            for alarm in self._alarms:
                if not alarm.is_set():
                    alarm.set()
            self._replay(self._shared, self._task(0), program)

    def _reset(self) -> None:
        self._running = threading.Lock()
        self._alarms: list[threading.Event] = []
        self._words, self._tasks = (aligned(replay.LINE * lines, np.int64) for lines in (1 + self.size, self.size))
        self._words[[replay.THREADS, replay.YIELD]] = self.size, _yield_function()
        self._tasks[THREAD :: replay.LINE] = range(self.size)
        self._shared, self._first_task = address(self._words), address(self._tasks)

    def _task(self, thread: int) -> int:
        return self._first_task + 8 * replay.LINE * thread

    def _start(self) -> None:
        for thread in range(1 + len(self._alarms), self.size):
            alarm = threading.Event()
            threading.Thread(target=self._help, args=(thread, alarm), name="terrarium-compute", daemon=True).start()
            self._alarms.append(alarm)

    def _help(self, thread: int, alarm: threading.Event) -> None:
        while alarm.wait():
            alarm.clear()
            self._replay(self._shared, self._task(thread), 0)


_creating = threading.Lock()


def team() -> Team:
    with _creating:
        return _team()


@cache
def _team() -> Team:
    return Team(compute_threads())


def _yield_function() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0
