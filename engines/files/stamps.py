"""Tells whether a checkpoint has been saved again while or since it was read."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from engines.errors import SourceError
from engines.files.checkpoint_names import SETTLING_SECONDS, is_whole


class Stamp(NamedTuple):
    path: Path
    modified: int
    size: int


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


def saved_again(stamps: Iterable[Stamp]) -> bool:
    """Not while a file is gone or half written, since the weights in memory are then the best there are."""
    before = list(stamps)
    return any(stamp(old.path) != old for old in before) and all(is_whole(old.path) for old in before)
