"""A place that holds a model's files: a folder here, or a repository on the hub."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

from engines.errors import CheckpointError, EngineError, SourceError

T = TypeVar("T")
_LFS_POINTER = b"version https://git-lfs"


class Source(ABC):
    label: str  # for messages
    names: Collection[str]  # relative, with forward slashes

    @abstractmethod
    def path(self, name: str) -> Path:
        """The file on this disk, fetched if need be."""

    def has(self, name: str) -> bool:
        """For a name that the user gave, which may lie deeper than `names` reaches."""
        return name in self.names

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
        try:
            with path.open("rb") as stream:
                start = stream.read(len(_LFS_POINTER))
        except OSError as error:
            raise SourceError(f"{file} cannot be opened: {error.strerror}. Check its permissions.") from error
        if not start:
            raise CheckpointError(f"{file} is empty. Copy or download it again.")
        if start == _LFS_POINTER:
            raise CheckpointError(f"{file} is a Git LFS pointer, not the file itself. Run `git lfs pull` there.")
        try:
            return reader(path)
        except (EngineError, MemoryError, KeyboardInterrupt):
            raise
        except BaseException as error:  # each parser has exceptions of its own, and a Rust panic is no Exception
            cause = str(error).strip().partition("\n")[0].partition(". ")[0].replace(str(path), name)[:200]
            raise CheckpointError(
                f"{file} is truncated or damaged ({cause or type(error).__name__}). Mend it, or get it again."
            ) from error


class Folder(Source):
    def __init__(self, folder: Path) -> None:
        self._folder, self.label = folder, f"the folder {folder.name}"
        # One level down is enough for `tokenizer/` and `checkpoints/`, and a folder of training data stays cheap.
        files = (*folder.glob("[!.]*"), *folder.glob("[!.]*/[!.]*"))
        self._paths = {file.relative_to(folder).as_posix(): file for file in files if file.is_file()}
        self.names = self._paths.keys()

    def path(self, name: str) -> Path:
        return self._paths.get(name, self._folder / name)

    def has(self, name: str) -> bool:
        if (path := self.path(name)).is_file():
            self._paths[name] = path
        return name in self.names

    def prefer(self, inner: str) -> None:
        """Let the files of an inner folder stand before this one's own."""
        self._paths.update(Folder(self._folder / inner)._paths)
