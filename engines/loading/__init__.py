"""The way in: a source and options become an engine. Torch is imported by the first load, not by this module."""

import logging
from collections.abc import Callable
from pathlib import Path

from engines.catalog import Catalog
from engines.entry import CatalogEntry
from engines.load_options import LoadOptions
from engines.protocol import Engine, ModelInfo, Progress

log = logging.getLogger(__name__)


def load(
    source: str | Path,
    *,
    device: str = "auto",
    precision: str = "auto",
    backend: str = "auto",
    trust_code: bool = False,
    compile: bool = True,
) -> Engine:
    """Load a catalog id, owner/repo, owner/repo:file, a folder or a file. The family is detected.

    With `trust_code`, the source's Python files and the objects in its pickles may run. Without `compile`, a model that
    has no family runs on its own code.
    """
    options = LoadOptions(device, precision, backend, compile=compile)
    entry = Catalog.read().resolve(source, trust_code=trust_code)
    engine = load_entry(entry, options, lambda progress: None, lambda size: None)
    announce(entry, engine.info)
    return engine


def announce(entry: CatalogEntry, info: ModelInfo) -> None:
    if info.origins:
        log.info("Loaded %s:%s", entry.id, "".join(f"\n  {origin}" for origin in info.origins))
    for doubt in info.doubts:
        log.warning("%s: %s", entry.id, doubt)


def load_entry(
    entry: CatalogEntry, options: LoadOptions, report: Callable[[Progress], None], reserve: Callable[[int], None]
) -> Engine:
    if entry.remote:
        from engines.remote.loading import load_remote

        return load_remote(entry, entry.remote)
    report(Progress("loading"))
    from engines.loading.assembly import assemble

    return assemble(entry, options, report, reserve)
