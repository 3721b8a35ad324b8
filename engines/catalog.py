"""The list of models that can be asked for by id."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from engines.errors import RequestError, SourceError
from engines.files.text import read_text
from engines.settings import Sampling

FORMAT_VERSION = 1
BUILT_IN = Path(__file__).with_name("catalog.toml")
HUB_SOURCE = re.compile(r"(?P<repo>\w[\w.-]*/[\w.-]+)(?::(?P<file>.+))?")
_TEXT_KEYS = ("name", "source", "description", "family", "tokenizer")


@dataclass(frozen=True)
class CatalogEntry:
    id: str
    name: str
    source: str  # owner/repo, owner/repo:file, a folder or a file
    description: str = ""
    family: str | None = None  # None: detect it
    tokenizer: str | None = None  # a repository or folder to look in when the source has no tokenizer
    reasoning_markers: tuple[str, str] | None = None
    sampling: Sampling = field(default_factory=Sampling)
    aliases: tuple[str, ...] = ()  # other ids that it answers to


class Catalog:
    """Entries in the order they are offered; the first is the default."""

    def __init__(self, entries: Iterable[CatalogEntry] = ()) -> None:
        self._entries: dict[str, CatalogEntry] = {}
        for entry in entries:
            self._entries.setdefault(entry.id, entry)
        self._by_name = {alias: entry for entry in reversed(list(self)) for alias in entry.aliases} | self._entries

    @classmethod
    def read(cls, path: str | Path | None = None) -> "Catalog":
        """The built-in catalog, or a host's file followed by the built-in one unless it says `replace = true`."""
        path = BUILT_IN if path is None else Path(path).expanduser()
        try:
            document = tomllib.loads(read_text(path))
        except (OSError, ValueError) as error:
            raise SourceError(f"The catalog {path} cannot be read: {error}") from error
        if document.get("version", FORMAT_VERSION) != FORMAT_VERSION:
            raise SourceError(f"The catalog {path} has version {document['version']!r}; this release reads version 1.")
        models, replaces = document.get("models", {}), document.get("replace", False)
        if unknown := document.keys() - {"version", "replace", "models"}:
            raise SourceError(f"The catalog {path} has unknown keys: {sorted(unknown)}. Write [models.ID] tables.")
        if not isinstance(models, dict) or not isinstance(replaces, bool) or (replaces and not models):
            raise SourceError(f"The catalog {path} needs [models.ID] tables, and `replace` must be true or false.")
        entries = [_entry(model_id, table, path) for model_id, table in models.items()]
        return cls(entries if replaces or path == BUILT_IN else [*entries, *cls.read()])

    def __iter__(self) -> Iterator[CatalogEntry]:
        return iter(self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, model_id: object) -> bool:
        return model_id in self._by_name

    def __getitem__(self, model_id: str) -> CatalogEntry:
        """Look up an id or an alias. It is never taken as a path or a repository, so it may come from a visitor."""
        if model_id not in self:
            raise SourceError(f"There is no model {model_id!r}. Choose one of: {', '.join(self._entries)}.")
        return self._by_name[model_id]

    @property
    def default(self) -> CatalogEntry:
        return next(iter(self))

    def resolve(self, source: str | Path) -> CatalogEntry:
        """The entry for a host's source: an id, a folder, a file, owner/repo or owner/repo:file."""
        if isinstance(source, str) and source in self:
            return self[source]
        text, path = str(source), Path(source).expanduser()
        if text and path.exists():
            path = path.resolve() if path.is_dir() else path.absolute()  # a cached hub file is a link to a hash
            name = path.name if path.is_dir() else path.stem
            return CatalogEntry(name, name, str(path))
        if isinstance(source, str) and (match := HUB_SOURCE.fullmatch(source)):
            # A known repository keeps its settings and its tokenizer, whichever file is asked for.
            for entry in self:
                if entry.source.partition(":")[0].lower() == match["repo"].lower():
                    same = not match["file"] or entry.source == source
                    return entry if same else replace(entry, id=source, name=match["file"], source=source, aliases=())
            return CatalogEntry(source, source.partition("/")[2], source)
        raise SourceError(
            f"{text!r} is not a folder, a file, a hub repository (owner/name) or a catalog id. "
            f"The ids are: {', '.join(self._entries)}."
        )

    def with_first(self, sources: Iterable[str | Path]) -> "Catalog":
        """A catalog that starts with these sources. Two folders of one name get distinct ids."""
        first: dict[str, CatalogEntry] = {}
        for source in sources:
            entry = found = self.resolve(source)
            copies = 1
            while first.get(entry.id, entry).source != entry.source:
                copies += 1
                entry = replace(found, id=f"{found.id}-{copies}", name=f"{found.name} ({copies})")
            first[entry.id] = entry
        return Catalog([*first.values(), *self])


def _entry(model_id: str, table: Any, path: Path) -> CatalogEntry:
    where = f"[models.{model_id}] in {path}"
    if not isinstance(table, dict) or "source" not in table:
        raise SourceError(f'{where} needs a `source`. Quote an id that contains a dot: [models."a.b"].')
    if unknown := table.keys() - {*_TEXT_KEYS, "reasoning_markers", "sampling", "aliases"}:
        raise SourceError(f"{where} has unknown keys: {sorted(unknown)}.")
    text = {key: table[key] for key in _TEXT_KEYS if key in table}
    if wrong := [key for key, value in text.items() if not isinstance(value, str)]:
        raise SourceError(f"{where}: `{wrong[0]}` must be a string.")
    for key in text.keys() & {"source", "tokenizer"}:
        beside = path.absolute().parent / Path(text[key]).expanduser()
        if beside.exists() or not HUB_SOURCE.fullmatch(text[key]):
            text[key] = str(beside)
    markers = table.get("reasoning_markers")
    if markers is not None:
        if not isinstance(markers, list) or len(markers) != 2 or not all(isinstance(m, str) and m for m in markers):
            raise SourceError(f'{where}: `reasoning_markers` must be two strings, such as ["<think>", "</think>"].')
        markers = tuple(markers)
    try:
        sampling = Sampling(**table.get("sampling", {}))
    except (TypeError, RequestError) as error:
        raise SourceError(f"{where} has a bad `sampling` table: {error}") from error
    if not isinstance(aliases := table.get("aliases", []), list) or not all(isinstance(name, str) for name in aliases):
        raise SourceError(f"{where}: `aliases` must be a list of strings.")
    text.setdefault("name", model_id)
    return CatalogEntry(model_id, **text, reasoning_markers=markers, sampling=sampling, aliases=tuple(aliases))
