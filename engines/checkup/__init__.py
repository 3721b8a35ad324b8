"""Answers "is my model bad, or my inference code?". Importing this does not import torch."""

from collections.abc import Callable, Generator
from contextlib import closing

from engines.checkup.findings import Finding, Status
from engines.entry import CatalogEntry
from engines.errors import EngineError
from engines.load_options import LoadOptions
from engines.loading import load_entry
from engines.protocol import Engine, Progress
from engines.text import SAMPLE

__all__ = ["Finding", "Status", "check_engine", "check_entry"]


def check_entry(
    entry: CatalogEntry,
    options: LoadOptions,
    text: str | None = None,
    report: Callable[[Progress], None] = lambda progress: None,
) -> Generator[Finding, None, None]:
    """Load a model and check it. A model that does not load is one failed finding."""
    try:
        engine = load_entry(entry, options, report, lambda size: None)
    except EngineError as error:
        yield Finding("load", "Loading", "fail", "The model does not load, so nothing else was checked.", str(error))
        return
    with closing(engine):
        yield from check_engine(engine, entry, text)


def check_engine(engine: Engine, entry: CatalogEntry, text: str | None = None) -> Generator[Finding, None, None]:
    """Findings on `text`, or on a built-in English one. It blocks, and may load `entry` at another precision."""
    if elsewhere := getattr(engine, "check", None):  # an engine on a cluster has it run where the model is
        return elsewhere(text)
    from engines.checkup.checks import run_checks

    return run_checks(engine, entry, text or SAMPLE.read_text("utf-8"))
