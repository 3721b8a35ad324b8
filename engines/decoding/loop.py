"""A thread that steps schedulers in turn. Our own models share one: two sets of spinning threads slow each other."""

import atexit
import logging
import os
import threading
import weakref
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from engines.decoding.scheduler import Scheduler

log = logging.getLogger(__name__)
_IDLE_SECONDS = 30  # after which the thread ends, so that an unloaded model leaves none behind
_loops: "weakref.WeakSet[ComputeLoop]" = weakref.WeakSet()


class ComputeLoop:
    _thread: threading.Thread | None

    def __init__(self) -> None:
        self.reset()
        _loops.add(self)

    def wake(self, scheduler: "Scheduler") -> None:
        """Step a scheduler until it has no more work."""
        with self._changed:
            if scheduler not in self._active:
                self._active.append(scheduler)
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="terrarium-loop", daemon=True)
                self._thread.start()
            self._changed.notify()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._active: list[Scheduler] = []
        self._thread = None
        self._stopping = False

    def stop(self) -> None:
        """Let the step in progress end, before the interpreter frees the memory that it reads."""
        with self._changed:
            self._stopping, thread = True, self._thread
            self._changed.notify()
        if thread is not None:
            thread.join(_IDLE_SECONDS)

    def _serve(self) -> None:
        while self._take_turns():
            pass

    def _take_turns(self) -> bool:
        with self._changed:
            self._active = [scheduler for scheduler in self._active if scheduler.busy]
            if not self._active and not self._stopping:
                self._changed.wait(_IDLE_SECONDS)
            if not self._active or self._stopping:
                self._thread = None
                return False
            turn = list(self._active)
        for scheduler in turn:
            try:
                scheduler.step()
            except BaseException:  # a step handles its jobs' failures; nothing else may strand the other models
                log.exception("The scheduler failed, and its model is closed")
                scheduler.close()
        return True


@atexit.register
def _stop_all() -> None:
    for loop in list(_loops):
        loop.stop()


def _reset_all() -> None:
    for loop in list(_loops):
        loop.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)

SHARED_LOOP = ComputeLoop()
