"""Tells whether a checkpoint has been saved again since it was read."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from engines.files.checkpoint_names import is_whole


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


def whole_stamp(path: Path) -> Stamp | None:
    return stamp(path) if is_whole(path) else None


def saved_again(stamps: Iterable[Stamp]) -> bool:
    """Not while a file is gone or half written, since the weights in memory are then the best there are."""
    before = list(stamps)
    return any(stamp(old.path) != old for old in before) and all(is_whole(old.path) for old in before)
