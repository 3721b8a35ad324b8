"""The list of models that can be asked for by id."""

import logging
import re
import threading
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from engines.entry import CatalogEntry
from engines.errors import RequestError, SourceError
from engines.files.text import read_text
from engines.remote.endpoint import ENDPOINT_KEYS, Endpoint, read_endpoint
from engines.runs import Listing
from engines.settings import Sampling

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
BUILT_IN = Path(__file__).with_name("catalog.toml")
HUB_SOURCE = re.compile(r"(?P<repo>\w[\w.-]*/[\w.-]+)(?::(?P<file>.+))?")
_FILE_KEYS = ("source", "family", "tokenizer")
_TEXT_KEYS = ("name", "description", *_FILE_KEYS)


class Catalog:
    """Entries in the order they are offered; the first is the default."""

    def __init__(self, entries: Iterable[CatalogEntry] = ()) -> None:
        self._sources: dict[str, CatalogEntry] = {}  # as they were given, where a training run is one entry
        for entry in entries:
            self._sources.setdefault(entry.id, entry)
        self._listings: dict[str, Listing] = {}
        self._changing = threading.Lock()
        self.refresh()

    def refresh(self) -> None:
        """Look for new checkpoints in training runs. A run is listed again only if it has changed."""
        with self._changing:
            listed = self._listings.items()
            kept = {key: old for key, old in listed if old.source is self._sources.get(key) and old.holds()}
            if kept and len(kept) == len(listed) == len(self._sources):
                return
            self._listings = {key: kept.get(key) or Listing(source) for key, source in self._sources.items()}
            entries = {entry.id: entry for listing in self._listings.values() for entry in listing.entries}
            aliases = {alias: entry for entry in reversed(entries.values()) for alias in entry.aliases}
            self._by_name, self._entries = aliases | entries, entries

    def add(self, source: str) -> CatalogEntry:
        """Offer one more source, whose code never runs, and return its entry. One that is on offer stays as it is."""
        with self._changing:
            entry = _distinct(self._source_entry(source), self._sources)
            self._sources.setdefault(entry.id, entry)
        self.refresh()
        return self[entry.id]

    def remove(self, model_id: str) -> None:
        """Take back a source that `add` gave this id."""
        with self._changing:
            self._sources.pop(self[model_id].run or self[model_id].id)
        self.refresh()

    @classmethod
    def read(cls, path: str | Path | None = None, *, trust_code: bool = False) -> "Catalog":
        """The built-in catalog, or a host's file followed by the built-in one unless it says `replace = true`."""
        path = BUILT_IN if path is None else Path(path).expanduser()
        try:
            document = tomllib.loads(read_text(path))
        except (OSError, ValueError) as error:
            raise SourceError(f"The catalog {path} cannot be read: {error}") from error
        if str(document.get("version", FORMAT_VERSION)) != str(FORMAT_VERSION):
            raise SourceError(f"The catalog {path} has version {document['version']!r}; this release reads version 1.")
        models, replaces = document.get("models", {}), document.get("replace", False)
        if unknown := document.keys() - {"version", "replace", "models"}:
            raise SourceError(f"The catalog {path} has unknown keys: {sorted(unknown)}. Write [models.ID] tables.")
        if not isinstance(models, dict) or not isinstance(replaces, bool) or (replaces and not models):
            raise SourceError(f"The catalog {path} needs [models.ID] tables, and `replace` must be true or false.")
        entries = [_entry(model_id, table, path) for model_id, table in models.items()]
        if path == BUILT_IN:
            return cls(entries)
        return cls([*(replace(entry, trusted=trust_code) for entry in entries), *([] if replaces else cls.read())])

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
        return self[next(iter(self._sources))]

    def resolve(self, source: str | Path, *, trust_code: bool = False) -> CatalogEntry:
        """The entry for a host's source: an id, a folder, a file, owner/repo or owner/repo:file."""
        return self.with_first([source], trust_code=trust_code).default

    def _source_entry(self, source: str | Path) -> CatalogEntry:
        if isinstance(source, str) and source in self:
            return self._sources.get(source) or self[source]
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
                    other = replace(entry, id=source, name=match["file"], source=source, aliases=(), trusted=False)
                    return entry if same else other
            return CatalogEntry(source, source.partition("/")[2], source)
        raise SourceError(
            f"{text!r} is not a folder, a file, a hub repository (owner/name) or a catalog id. "
            f"The ids are: {', '.join(self._entries)}."
        )

    def with_first(self, sources: Iterable[str | Path], *, trust_code: bool = False) -> "Catalog":
        """A catalog that starts with these sources. Consent to run code covers them alone."""
        first: dict[str, CatalogEntry] = {}
        for source in sources:
            entry = self._source_entry(source)
            entry = _distinct(replace(entry, trusted=entry.trusted or trust_code), first)
            first[entry.id] = entry
        return Catalog([*first.values(), *self._sources.values()])


def _distinct(entry: CatalogEntry, others: dict[str, CatalogEntry]) -> CatalogEntry:
    """Two folders of one name get different ids."""
    renamed, copies = entry, 1
    while others.get(renamed.id, renamed).source != entry.source:
        copies += 1
        renamed = replace(entry, id=f"{entry.id}-{copies}", name=f"{entry.name} ({copies})")
    return renamed


def _entry(model_id: str, table: Any, path: Path) -> CatalogEntry:
    where = f"[models.{model_id}] in {path}"
    if not isinstance(table, dict) or not table.keys() & {"source", "url"}:
        raise SourceError(
            f'{where} needs a `source`, or a server\'s `url`. Quote an id that contains a dot: [models."a.b"].'
        )
    remote = _endpoint(model_id, table, where) if "url" in table else None
    known = {*_TEXT_KEYS, "reasoning_markers", "sampling", "aliases", *(ENDPOINT_KEYS if remote else ())}
    if re.match(r"\s*https?://", str(table.get("source")), re.IGNORECASE):
        raise SourceError(f"{where}: `source` is a folder, a file or owner/repo. A server's address goes in `url`.")
    if unknown := table.keys() - known:
        raise SourceError(f"{where} has unknown keys: {sorted(unknown)}. It takes: {', '.join(sorted(known))}.")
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
    text["name"] = text.get("name", "").strip() or model_id
    text.setdefault("source", f"remote:{model_id}")
    return CatalogEntry(
        model_id, **text, reasoning_markers=markers, sampling=sampling, aliases=tuple(aliases), remote=remote
    )


def _endpoint(model_id: str, table: dict[str, Any], where: str) -> Endpoint:
    if for_files := [key for key in _FILE_KEYS if key in table]:
        raise SourceError(f"{where} has a `url`, so it takes no `{for_files[0]}`. Name the server's model in `model`.")
    endpoint = read_endpoint(model_id, table, where)
    try:
        endpoint.key()
    except SourceError as error:  # the other models can still be served
        log.warning("%s will not load: %s", model_id, error)
    return endpoint
