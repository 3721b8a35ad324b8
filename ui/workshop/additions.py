"""Offering one more model while the server runs."""

import re
import threading

from engines import CatalogEntry, Lease, ModelPool, Progress, RequestError, SourceError

MAX_SOURCE_CHARACTERS = 1000
_HUB_PAGE = re.compile(r"https?://(?:huggingface\.co|hf\.co)/([\w.-]+/[\w.-]+)(?:/(?:tree/main/?)?)?")
_adding = threading.Lock()  # or one request could take back what another has added


class Addition:
    """A source stays in the catalog only if it loads. Its code never runs."""

    def __init__(self, pool: ModelPool, source: str) -> None:
        source = source.strip().strip("\"'")  # as a file manager copies a path
        page = _HUB_PAGE.fullmatch(source)
        self._pool, self._source = pool, page[1] if page else source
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
            entry = catalog.add(self._source)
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
