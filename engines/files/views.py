"""Shows files of another kind as a model in the hub's format, so that nothing after them needs a branch."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from engines.files.model_files import ModelFiles
from engines.files.sources import Source, T


class View(Source):
    """Each name stands for a file of some source. `own` is the source that the user named."""

    def __init__(self, own: Source, places: Mapping[str, tuple[Source, str]], essentials: Iterable[str]) -> None:
        """`essentials` are files of `own` that are read whatever a family asks for."""
        self.own, self._places, self._essentials = own, dict(places), set(essentials)
        self.label, self.root, self.names = own.label, own.root, self._places.keys()

    def path(self, name: str) -> Path:
        source, name = self._place(name)
        return source.path(name)

    def has(self, name: str) -> bool:
        if name not in self.names and self.own.has(name):
            self._places[name] = self.own, name
        return name in self.names

    def describe(self, name: str) -> str:
        source, name = self._place(name)
        return source.describe(name)

    def read(self, name: str, reader: Callable[[Path], T]) -> T:
        if name not in self.names:
            raise self.absence(name)
        source, name = self._place(name)
        return source.read(name, reader)

    def stored(self, names: Iterable[str]) -> set[str]:
        """The files of `own` that a load which reads these names needs."""
        return self._essentials | {name for source, name in map(self._place, names) if source is self.own}

    def _place(self, name: str) -> tuple[Source, str]:
        return self._places.get(name, (self.own, name))


class ViewedFiles(ModelFiles):
    def __init__(self, opened: ModelFiles, view: View) -> None:
        """Takes over from `opened`, as opening a repository again would ask the hub again."""
        vars(self).update(vars(opened))
        self._opened, self.source = opened, view

    def fetch_checkpoint(self) -> list[str]:
        return self._opened.fetch_checkpoint()
