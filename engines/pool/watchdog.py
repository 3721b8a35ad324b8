"""Notices a model that hangs, from outside the thread that runs it, and says when it may be tried again."""

import ctypes
import os
import sys
import sysconfig
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from engines.base import BaseEngine
from engines.errors import StuckError
from engines.pool.leases import Resident

_ENGINES, _STANDARD_LIBRARY = Path(__file__).parents[1], sysconfig.get_path("stdlib")


@dataclass(frozen=True)
class Hang:
    """Each try may leave a thread and its memory behind, so a model waits for a change to its code, or for a pause."""

    message: str
    thread: int
    frames: list[traceback.FrameSummary]  # of the user's code, outermost first
    saved_at: dict[Path, int]  # of that code and the files beside it, which are empty if it changed during the hang
    retry_at: float

    def refusal(self) -> StuckError | None:
        unchanged = self.saved_at == _code_files(self.frames)
        return StuckError(self.message) if unchanged and time.monotonic() < self.retry_at else None

    def interrupt(self) -> None:
        """Ends a loop in the user's Python code. A thread that waits inside a library ends if that ever returns."""
        if _user_frames(self.thread):
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self.thread), ctypes.py_object(SystemExit))


def watch(resident: Resident, loader: int, seconds: float, pause: float, in_pool: Callable[[], bool]) -> Hang | None:
    """Blocks until the model hangs or leaves the pool. `loader` is the thread that loads it.

    It counts looks, and not the clock, so that a laptop's sleep is no hang.
    """
    interval, started = min(1.0, seconds / 4), time.time_ns()
    last, looks = None, 0
    while in_pool():
        time.sleep(interval)
        now = _doing(resident, loader)
        last, looks = now, looks + 1 if now and now == last else 0
        what, limit = ("a step", seconds) if resident.engine.done() else ("its load", 2 * seconds)
        if now and looks * interval >= limit:
            frames = _user_frames(now[0])
            where = f" in {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
            message = (
                f"{resident.entry.name} is stuck: {what} made no progress "
                f"for {limit:g} s{where}. It loads again when its code has changed, or after {pause:g} s. "
                "If it is only slow, the host can raise --stuck-seconds."
            )
            files = _code_files(frames)
            mended = any(started < saved <= time.time_ns() for saved in files.values())
            return Hang(message, now[0], frames, {} if mended else files, time.monotonic() + pause)
    return None


def _doing(resident: Resident, loader: int) -> tuple[int, object] | None:
    """A thread, and something that changes as it gets on. Downloads and our own compilers may take any time."""
    if not resident.engine.done():
        return (loader, resident.progress) if _user_frames(loader) else None
    engine = None if resident.engine.exception() else resident.engine.result()
    return engine.current_step() if isinstance(engine, BaseEngine) else None


def _user_frames(thread: int) -> list[traceback.FrameSummary]:
    """The frames that a load or a step has called, and that belong neither to us nor to a library."""
    frame = sys._current_frames().get(thread)
    stack = traceback.StackSummary.extract(traceback.walk_stack(frame), lookup_lines=False) if frame else []
    callers = (_ENGINES / "loading", _ENGINES / "decoding")
    outermost = max((at for at, each in enumerate(stack) if Path(each.filename).parent in callers), default=0)
    libraries = ("<", f"{_ENGINES}{os.sep}", _STANDARD_LIBRARY)
    return [
        each
        for each in reversed(stack[:outermost])
        if not each.filename.startswith(libraries) and "-packages" not in each.filename
    ]


def _code_files(frames: list[traceback.FrameSummary]) -> dict[Path, int]:
    saved_at: dict[Path, int] = {}
    with suppress(OSError):  # a file that has gone is a change too
        for folder in {Path(frame.filename).parent for frame in frames}:
            saved_at |= {path: path.stat().st_mtime_ns for kind in ("*.py", "*.toml") for path in folder.glob(kind)}
    return saved_at
