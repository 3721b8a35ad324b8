"""How the server ends: Ctrl-C or SIGTERM, at any moment from start-up on, runs the clean-up and exits with 0."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType, TracebackType
from typing import Any, NoReturn, Self

log = logging.getLogger(__name__)
CLEAN_UP_SECONDS = 25  # container platforms usually kill a process 30 s after SIGTERM
_SIGNALS = (signal.SIGINT, signal.SIGTERM)  # both, since a script's background job starts with SIGINT ignored
_POLL_SECONDS = 1


class Lifetime:
    """A context manager. A signal interrupts its block, and the process ends once the clean-up has run.

    Python's own shutdown is skipped: a load cannot be interrupted, and tearing down a thread inside torch aborts.
    `without_fail` is a quick last step, which runs even if the clean-up is cut short.
    """

    def __init__(self, without_fail: Callable[[], object] = lambda: None) -> None:
        self._without_fail = without_fail
        self._steps = ExitStack()
        self.at_end(without_fail)
        self._process = os.getpid()
        self._signalled = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        self._previous = {number: signal.signal(number, self._interrupt) for number in _SIGNALS}
        return self

    def at_end(self, step: Callable[[], object]) -> None:
        """Steps run last to first, and each runs even if another fails."""
        self._steps.callback(step)

    def wait(self) -> None:
        """Until a signal comes. One that a library swallowed during start-up counts too."""
        while not self._signalled:
            time.sleep(_POLL_SECONDS)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            self._steps.close()
        except Exception:
            log.exception("The clean-up failed")
        finally:
            # Whatever the exception: an interrupted import can end as an ImportError.
            if self._signalled:
                _exit(0)
            for number, handler in self._previous.items():
                signal.signal(number, handler)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._process:  # a forked worker has nothing of its own to clean up
            _exit(128 + number)
        if self._signalled:
            self._cut_short(128 + number)
        self._signalled = True
        deadline = threading.Timer(CLEAN_UP_SECONDS, self._give_up)
        deadline.daemon = True
        deadline.start()
        raise KeyboardInterrupt

    def _give_up(self) -> NoReturn:
        log.error("The clean-up had not ended after %d seconds, and was cut short", CLEAN_UP_SECONDS)
        self._cut_short(1)

    def _cut_short(self, status: int) -> NoReturn:
        try:
            self._without_fail()
        finally:
            _exit(status)


def _exit(status: int) -> NoReturn:
    try:
        sys.stdout.flush()
    finally:
        os._exit(status)
