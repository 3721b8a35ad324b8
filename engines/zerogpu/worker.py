"""What runs inside `@spaces.GPU`: in a fork of the server, with none of its threads. A call and its items are pickled.

A worker may have been forked before a model was loaded, so it loads its own copy, from the files on disk.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from engines.base import EngineRequest, prepare
from engines.bridge import read
from engines.entry import CatalogEntry
from engines.errors import EngineError
from engines.load_options import LoadOptions
from engines.loading import load_entry
from engines.protocol import Engine

_engines: dict[tuple[str, str], Engine] = {}  # filled only in a worker, which may answer many calls


@dataclass(frozen=True)
class Call:
    entry: CatalogEntry
    options: LoadOptions
    request: EngineRequest
    seconds: int  # of GPU time to ask for


def answer(call: Call) -> Generator[Any, None, None]:
    """The request's items. An `EngineError` is yielded, since `spaces` keeps only the name of one that is raised."""
    from huggingface_hub import constants

    try:
        if (key := (call.entry.id, call.entry.source)) not in _engines:
            constants.HF_HUB_OFFLINE = True  # the server has fetched the files, and a visitor pays for every second
            _engines[key] = load_entry(call.entry, call.options, lambda progress: None, lambda size: None)
        yield from read(prepare(_engines[key], call.request))
    except EngineError as error:
        yield error
