"""Offering one more model while the server runs."""

import re
import threading
from pathlib import Path
from urllib.parse import parse_qs, unquote

from engines import CatalogEntry, Lease, ModelPool, Progress, RequestError, SourceError

MAX_SOURCE_CHARACTERS = 1000
_HUB_PAGE = re.compile(r"(?i)(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/([^?#]*)(?:\?([^#]*))?(?:#.*)?")
_REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+")
_NOT_MODELS = ("datasets", "spaces", "collections", "papers", "blog", "docs")
_FILE_VIEWS = ("blob", "resolve", "raw", "blame")
# At the top of a repository, these describe its model. Any other file is passed on, to be loaded or refused.
_DESCRIPTION = re.compile(r"(?i)[^/]*(?<!\.index)\.(md|json|txt|py|ya?ml|toml|jinja|model|gitattributes)|licen[cs]e")
_adding = threading.Lock()  # or one request could take back what another has added


class Addition:
    """A source stays in the catalog only if it loads. Its code never runs."""

    def __init__(self, pool: ModelPool, source: str) -> None:
        self._pool, self._source = pool, source.strip().strip("\"'")  # as a file manager copies a path
        self._lease: Lease | None = None
        self.is_new = False

    @property
    def progress(self) -> Progress:
        return self._lease.progress if self._lease else Progress("waiting")

    def complete(self) -> CatalogEntry:
        """Blocks until the model has loaded, or raises `EngineError`. What is already on offer is left as it is."""
        if not 0 < len(self._source) <= MAX_SOURCE_CHARACTERS:
            raise RequestError(
                f"Give a hub id (owner/name) or a folder, in up to {MAX_SOURCE_CHARACTERS:,} characters."
            )
        if not _adding.acquire(blocking=False):
            raise RequestError("Another model is being added. Try again when it has loaded.")
        try:
            return self._add()
        finally:
            _adding.release()

    def _add(self) -> CatalogEntry:
        catalog = self._pool.catalog
        if self._source in catalog:
            return catalog[self._source]
        offered = {entry.run or entry.id for entry in catalog}
        try:
            entry = catalog.add(self._source if Path(self._source).exists() else _hub_source(self._source))
        except (OSError, RuntimeError) as error:  # RuntimeError: a ~user who has no home
            raise SourceError(f"That path cannot be read: {getattr(error, 'strerror', error)}") from error
        self.is_new = (added := entry.run or entry.id) not in offered
        if self.is_new:
            try:
                with self._pool.lease(entry.id) as self._lease:
                    self._lease.engine()
            except BaseException:
                catalog.remove(added)
                raise
        return entry


def _hub_source(text: str) -> str:
    """The source that a hub address names. Other text stays as it is."""
    if not (page := _HUB_PAGE.fullmatch(text)):
        return text.rstrip("/") if _REPOSITORY.fullmatch(text.rstrip("/")) else text
    owner, name, view, revision, *rest = [*map(unquote, page[1].strip("/").split("/")), "", "", ""]
    repository, path = f"{owner}/{name.removesuffix('.git')}", "/".join(filter(None, rest))
    if not name or owner in _NOT_MODELS or view not in ("", "tree", "commit", "commits", "discussions", *_FILE_VIEWS):
        raise SourceError("That is not the address of a model on the hub. Give huggingface.co/owner/name.")
    if view == "discussions":
        return repository
    if revision not in ("", "main"):
        raise SourceError(
            f"That address names the revision “{revision}”, and only main can be loaded from the hub. "
            f"Give {repository} for main, or download the revision and give its folder."
        )
    if shown := parse_qs(page[2] or "").get("show_file_info"):  # the panel of one GGUF or safetensors file
        return f"{repository}:{shown[0]}"
    if path and view not in _FILE_VIEWS:
        raise SourceError(f"That address names the folder “{path}”. Give the address of a checkpoint in it.")
    return f"{repository}:{path}" if path and not _DESCRIPTION.fullmatch(path) else repository
