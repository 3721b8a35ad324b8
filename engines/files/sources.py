"""A place that holds a model's files: a folder here, or a repository on the hub."""

import os
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

from engines.errors import CheckpointError, EngineError, NotEnoughMemoryError, SourceError
from engines.files.checkpoint_names import checkpoints_among, may_hold_a_model
from engines.files.stamps import require_unchanged, stamp
from engines.machine import format_bytes, free_memory, is_out_of_memory

T = TypeVar("T")
_LFS_POINTER = b"version https://git-lfs"
_SMALL_FILE = re.compile(r"[^/]+\.(json|ya?ml|toml|txt|model)")
_LOADS_ITSELF = re.compile(rb"\ndef build\(.*(load|from_pretrained)", re.DOTALL)
_NEAR, _DEEPEST, _MOST_DEEP_ENTRIES = 2, 5, 50_000
_PASSED_OVER = ("__pycache__", "node_modules", "site-packages", "wandb")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


class Source(ABC):
    label: str  # for messages
    root: Path  # where its files lie, once they are on this disk
    names: Collection[str]  # relative, with forward slashes

    @abstractmethod
    def path(self, name: str) -> Path:
        """The file on this disk, fetched if need be."""

    def has(self, name: str) -> bool:
        """For a name that the user gave, which may lie deeper than `names` reaches."""
        return name in self.names

    def checkpoints(self) -> list[str]:
        return checkpoints_among(self.names)

    def fetch_small_files(self) -> None:
        """Those that the source's own code may open."""
        for name in filter(_SMALL_FILE.fullmatch, self.names):
            self.path(name)

    def refetch(self, name: str) -> bool:
        """Replace a copy that may be damaged, and say whether there was anything to replace."""
        return False

    def describe(self, name: str) -> str:
        return f"{name} in {self.label}"

    def absence(self, what: str) -> SourceError:
        return SourceError(f"{self.label} has no {what}. Add what is missing, or check that this is the right place.")

    def read(self, name: str, reader: Callable[[Path], T]) -> T:
        """Run a parser on a file, turning any way in which it fails into a message that names the file."""
        if name not in self.names:
            raise self.absence(name)
        try:
            return self._read(name, reader)
        except CheckpointError:
            if not self.refetch(name):
                raise
        return self._read(name, reader)

    def _read(self, name: str, reader: Callable[[Path], T]) -> T:
        path, file = self.path(name), self.describe(name)
        before = stamp(path)
        try:
            with path.open("rb") as stream:
                start = stream.read(len(_LFS_POINTER))
        except OSError as error:
            raise unreadable(file, error) from error
        if not start:
            raise CheckpointError(f"{file} is empty. Copy or download it again.")
        if start == _LFS_POINTER:
            raise CheckpointError(f"{file} is a Git LFS pointer, not the file itself. Run `git lfs pull` there.")
        try:
            return reader(path)
        except (EngineError, KeyboardInterrupt):
            raise
        except BaseException as error:  # each parser has exceptions of its own, and a Rust panic is no Exception
            if is_out_of_memory(error):
                raise
            cause = str(error).strip().partition("\n")[0].partition(". ")[0].replace(str(path), name)[:200]
            raise CheckpointError(
                f"{file} is truncated or damaged ({cause or type(error).__name__}). Mend it, or get it again."
            ) from error
        finally:
            require_unchanged([before])


class Folder(Source):
    def __init__(self, folder: Path) -> None:
        self.root, self.label = folder, f"the folder {folder.name}"
        self.folders: list[str] = []  # that were listed, each ending in a slash but the top one
        self._paths = dict(_files_in(folder, self.folders))
        self.names = self._paths.keys()

    def path(self, name: str) -> Path:
        return self._paths.get(name, self.root / name)

    def has(self, name: str) -> bool:
        if (path := self.path(name)).is_file():
            self._paths[name] = path
        return name in self.names

    def checkpoints(self) -> list[str]:
        """Those in the folder or one level down, or else the deeper ones, unless a `build` loads one of those."""
        found = [name for name in super().checkpoints() if may_hold_a_model(self.path(name))]
        near = [name for name in found if name.count("/") < _NEAR]
        own_way = not near and "model.py" in self.names and _LOADS_ITSELF.search(self.path("model.py").read_bytes())
        return near if near or own_way else found

    def prefer(self, inner: str) -> None:
        """Let the files of an inner folder stand before this one's own."""
        self._paths.update(Folder(self.root / inner)._paths)

    def fall_back_on(self, inner: str, names: Iterable[str]) -> None:
        """Let these files of an inner folder stand in where this one has none."""
        for name in names:
            if self.has(f"{inner}/{name}"):
                self._paths.setdefault(name, self._paths[f"{inner}/{name}"])

    def describe(self, name: str) -> str:
        path = self.path(name)
        return super().describe(path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else name)


def unreadable(file: str, error: OSError) -> SourceError:
    if isinstance(error, FileNotFoundError):
        return SourceError(f"{file} is gone. Restore it, or try again once it has been saved.")
    return SourceError(f"{file} cannot be opened: {error.strerror}. Check its permissions.")


def require_memory(file: str, size: int) -> None:
    """Weights are read before the pool reserves memory. They are never mapped: a save would then kill the process."""
    if size > (free := free_memory()):
        raise NotEnoughMemoryError(
            f"{file} needs {format_bytes(size)} while it loads, and only {format_bytes(free)} is free. "
            "Close other programs, or choose a smaller model."
        )


def has_code(folder: Path) -> bool:
    """Whether it looks like one project. A home folder, or one that merely holds projects, does not."""
    patterns = ("*.py", "*/__init__.py", "model/*.py", "models/*.py", "src/*.py")
    return folder != Path.home() and any(any(folder.glob(pattern)) for pattern in patterns)


def _files_in(folder: Path, listed: list[str]) -> Iterator[tuple[str, Path]]:
    """Nearest first. The deeper levels are bounded, so that a folder of training data stays cheap."""
    waiting, deep_entries = deque([""]), 0
    while waiting and deep_entries < _MOST_DEEP_ENTRIES:
        depth = (inner := waiting.popleft()).count("/")
        listed.append(inner)
        with suppress(OSError), os.scandir(folder / inner) as listing:
            entries = list(islice(listing, None if depth < _NEAR else _MOST_DEEP_ENTRIES // 10))
            deep_entries += len(entries) * (depth >= _NEAR)
            if inner and any(entry.name in _ENVIRONMENT_MARKS for entry in entries):
                continue
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.name.startswith(".") and entry.name != ".hydra":
                    continue
                if entry.is_file():
                    yield inner + entry.name, Path(entry.path)
                elif depth < _DEEPEST and entry.name not in _PASSED_OVER:
                    waiting.append(f"{inner}{entry.name}/")
