"""Tells whether a checkpoint has been saved again while or since it was read."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from engines.errors import SourceError
from engines.files.checkpoint_names import SETTLING_SECONDS, is_whole


class Stamp(NamedTuple):
    path: Path
    modified: int
    size: int


_half_written: dict[tuple[Stamp, ...], object] = {}  # by the files as they were read, how they were last found so


def stamp(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return Stamp(path, status.st_mtime_ns, status.st_size)


def require_unchanged(stamps: Iterable[Stamp | None]) -> None:
    """After reading, since what was read may otherwise be partly old and partly new."""
    for old in filter(None, stamps):
        if stamp(old.path) != old:
            raise SourceError(f"{old.path.name} changed while it was being read. Try again once it has been saved.")


def await_later_shards(stamps: Sequence[Stamp]) -> None:
    """Shards are saved in order. If an earlier one is the newest, the rest may be about to follow."""
    times = [each.modified / 1e9 for each in stamps]
    if times and times[-1] < max(times) and 0 <= (age := time.time() - max(times)) < SETTLING_SECONDS:
        time.sleep(SETTLING_SECONDS - age)


def may_be_saved_again(stamps: Sequence[Stamp]) -> bool:
    """Reads no file, so an event loop may ask."""
    return (change := _change(stamps)) is not None and change != _half_written.get(tuple(stamps))


def saved_again(stamps: Sequence[Stamp]) -> bool:
    """Not while a file is gone or half written, since the weights in memory are then the best there are."""
    change = _change(stamps)
    if may_be_saved_again(stamps):
        with suppress(Exception):  # requests wait for the answer, whatever the file holds
            if all(is_whole(old.path) for old in stamps):
                _half_written.pop(tuple(stamps), None)
                return True
        _half_written[tuple(stamps)] = change
    return False


def _change(stamps: Sequence[Stamp]) -> object:
    """None if a file is gone or none differs. Age is part of it, since torch's old format is whole by age alone."""
    now = [new for old in stamps if (new := stamp(old.path))]
    if len(now) < len(stamps) or now == list(stamps):
        return None
    return [(new, time.time() - new.modified / 1e9 > SETTLING_SECONDS) for new in now]
