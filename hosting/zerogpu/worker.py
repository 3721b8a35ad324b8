"""What runs inside `@spaces.GPU`: in a fork of the server, with none of its threads. A call and its items are pickled.

A worker may have been forked before a model was loaded, so it loads its own copy, from the files on disk.
"""

import asyncio
from collections.abc import AsyncGenerator, Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from engines import CatalogEntry, Engine, EngineError, LoadOptions, load_entry

_engines: dict[tuple[str, str], Engine] = {}  # filled only in a worker, which may answer many calls


@dataclass(frozen=True)
class Call:
    entry: CatalogEntry
    options: LoadOptions
    method: str  # of `Engine`
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


def answer(call: Call) -> Generator[Any, None, None]:
    """A stream's items, or a plain result as the one item. An `EngineError` is yielded: `spaces` keeps only a name."""
    try:
        result = getattr(_engine(call), call.method)(*call.arguments, **call.keywords)
        if isinstance(result, AsyncGenerator):
            result = _blocking(result)
        if isinstance(result, Generator):
            with closing(result):
                yield from result
        else:
            yield result
    except EngineError as error:
        yield error


def _engine(call: Call) -> Engine:
    from huggingface_hub import constants

    if (key := (call.entry.id, call.entry.source)) not in _engines:
        constants.HF_HUB_OFFLINE = True  # the server has fetched the files, and a visitor pays for every second here
        _engines[key] = load_entry(call.entry, call.options, lambda progress: None, lambda size: None)
    return _engines[key]


def _blocking(items: AsyncGenerator[Any, None]) -> Generator[Any, None, None]:
    async def next_item() -> Any:
        return await anext(items, None)

    with asyncio.Runner() as runner:  # which closes `items` as it ends
        while (item := runner.run(next_item())) is not None:
            yield item
