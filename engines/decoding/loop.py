"""A thread that steps schedulers in turn. Our own models share one: two sets of spinning threads slow each other."""

import atexit
import logging
import os
import threading
import time
import weakref
from typing import Protocol

log = logging.getLogger(__name__)
_IDLE_SECONDS = 30  # after which the thread ends, so that an unloaded model leaves none behind
_loops: "weakref.WeakSet[ComputeLoop]" = weakref.WeakSet()


class Stepper(Protocol):
    """A model's scheduler, as the loop uses it."""

    @property
    def busy(self) -> bool: ...

    def step(self, *, shared: bool) -> None: ...

    def close(self) -> None: ...


class ComputeLoop:
    _thread: threading.Thread | None

    def __init__(self) -> None:
        self.reset()
        _loops.add(self)

    def wake(self, scheduler: Stepper) -> None:
        """Step a scheduler until it has no more work."""
        with self._changed:
            self._active.setdefault(scheduler, min(self._active.values(), default=0.0))
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="terrarium-loop", daemon=True)
                self._thread.start()
            self._changed.notify()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._active: dict[Stepper, float] = {}  # the seconds that each has had while others waited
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
        while self._take_turn():
            pass

    def _take_turn(self) -> bool:
        """Models get equal time rather than equal steps, since a chunk of prefill lasts as long as dozens of tokens."""
        with self._changed:
            self._active = {scheduler: had for scheduler, had in self._active.items() if scheduler.busy}
            if not self._active and not self._stopping:
                self._changed.wait(_IDLE_SECONDS)
            if not self._active or self._stopping:
                self._thread = None
                return False
            alone = len(self._active) == 1
            scheduler = next(iter(self._active)) if alone else min(self._active, key=self._active.__getitem__)
        started = 0.0 if alone else time.perf_counter()
        try:
            scheduler.step(shared=not alone)
        except BaseException:  # a step handles its jobs' failures; nothing else may strand the other models
            log.exception("The scheduler failed, and its model is closed")
            scheduler.close()
        if not alone:
            with self._changed:
                self._active[scheduler] += time.perf_counter() - started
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
