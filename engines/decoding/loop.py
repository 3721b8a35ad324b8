"""The one thread that steps every loaded model in turn. Two sets of spinning threads would slow each other."""

import atexit
import logging
import os
import threading

from engines.decoding.scheduler import Scheduler

log = logging.getLogger(__name__)


class ComputeLoop:
    _thread: threading.Thread | None

    def __init__(self) -> None:
        self._reset()
        atexit.register(self._stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def wake(self, scheduler: Scheduler) -> None:
        """Step a scheduler until it has no more work."""
        with self._changed:
            if scheduler not in self._active:
                self._active.append(scheduler)
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="terrarium-loop", daemon=True)
                self._thread.start()
            self._changed.notify()

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._active: list[Scheduler] = []
        self._thread = None
        self._stopping = False

    def _serve(self) -> None:
        while self._take_turns():
            pass

    def _take_turns(self) -> bool:
        with self._changed:
            self._active = [scheduler for scheduler in self._active if scheduler.busy]
            while not self._active and not self._stopping:
                self._changed.wait()
            turn = list(self._active)
        for scheduler in turn:
            try:
                scheduler.step()
            except Exception:  # a step handles its jobs' failures; anything else must not strand the other models
                log.exception("The scheduler failed, and its model is closed")
                scheduler.close()
        return not self._stopping

    def _stop(self) -> None:
        """Let the step in progress end before the interpreter frees the memory that it reads."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        if self._thread is not None:
            self._thread.join()


LOOP = ComputeLoop()
