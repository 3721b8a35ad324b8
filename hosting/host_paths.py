"""Keeps the host's file paths from visitors.

The engine's own messages name a file without its folder. Those of the libraries that it quotes do not, and they all
arise while a model loads, so the loader is where they are taken out.
"""

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from engines import BaseEngine, CatalogEntry, Engine, EngineError, Loader, LoadOptions, Progress

log = logging.getLogger(__name__)

_WORD = r"""[^\s/\\'"`<>|]+"""
_FOLDERS = re.compile(
    rf"""(?:(?<![^\s'"`(\[{{=,]) | (?<=file://) | (?<=\w:)(?!//))  # not inside a word, a fraction or a URL
    (?!/v1/)(?:~?/ | [A-Za-z]:[\\/]+ | \\\\+)
    (?:{_WORD}(?:(?<![.,:;)])\ {_WORD}){{0,3}}[\\/]+)+  # a folder's name may hold a few spaces""",
    re.VERBOSE,
)
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n(?:[ \t].*\n?)*")


def without_paths(text: str) -> str:
    """An absolute path keeps only its last part, and a traceback its last line."""
    home = re.escape(str(Path.home()))  # its own last part is the host's name
    return _FOLDERS.sub("", re.sub(rf"(?<![\w/]){home}(?![\w-])(?<!/)", "~", _TRACEBACK.sub("", text)))


def discreet(loader: Loader) -> Loader:
    """The same loader, with no paths in its progress, its failures or its models' notes."""

    def load(
        entry: CatalogEntry, options: LoadOptions, report: Callable[[Progress], None], reserve: Callable[[int], None]
    ) -> Engine:
        try:
            engine = loader(entry, options, lambda now: report(replace(now, detail=without_paths(now.detail))), reserve)
        except EngineError as error:
            if (message := without_paths(str(error))) != str(error):
                log.warning("%s, in full: %s", entry.id, error)
                error.args = (message,)
            raise
        info = engine.info
        origins = tuple(replace(o, value=without_paths(o.value), source=without_paths(o.source)) for o in info.origins)
        notes, doubts = (tuple(map(without_paths, texts)) for texts in (info.notes, info.doubts))
        if isinstance(engine, BaseEngine):
            engine.info = replace(info, notes=notes, doubts=doubts, origins=origins)
        return engine

    return load
