"""An engine whose requests run in ZeroGPU's worker. The same model on the CPU checks them, and stands in for a GPU."""

import logging
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from engines.base import EngineRequest
from engines.bridge import Source, from_blocking, read
from engines.entry import CatalogEntry
from engines.errors import GenerationError
from engines.load_options import LoadOptions
from engines.local import LocalEngine
from engines.protocol import Activity
from engines.settings import Sampling
from engines.zerogpu.worker import Call

log = logging.getLogger(__name__)
# A call is refused unless the visitor's quota covers all that it asks for, and `spaces` multiplies that by up to 1.5.
_START_SECONDS, _LOADED_PER_SECOND, _TOKENS_PER_SECOND, _MOST_SECONDS = 15, 50_000_000, 50, 60
_NOTE = "It runs on a shared GPU, on each visitor's daily quota. Past that, or if no GPU is free, it runs on the CPU."
_WORKER_FAILED = (
    "The GPU stopped before the end. It is lent for about a minute at most, so try again with fewer tokens. "
    "The server's log has the details."
)


class GpuEngine(LocalEngine):
    def __init__(
        self,
        cpu: LocalEngine,
        entry: CatalogEntry,
        options: LoadOptions,
        send: Callable[[Call], Generator[Any, None, None]],
    ) -> None:
        # Foreign code that is not compiled keeps its precision. For the rest, every GPU of ZeroGPU has bfloat16.
        info, prompter, stop_ids = cpu.text_parts()
        chosen = options.precision != "auto" or ("sliding_window" in info.capabilities and not info.compiled)
        precision = info.precision if chosen else "bfloat16"
        info = replace(info, device="cuda", backend="torch", precision=precision, notes=(*info.notes, _NOTE))
        super().__init__(info, prompter, stop_ids, cpu.scheduler, cpu.window)
        self._entry, self._options, self._send = entry, replace(options, precision=precision), send

    def activity(self) -> Activity:
        on_cpu = super().activity()
        return replace(on_cpu, running=max(0, len(self._readers) - on_cpu.waiting))

    def _source(self, request: EngineRequest) -> Source:
        on_cpu, tokens = super()._source(request), 0
        if request.work == "generate":
            tokens = (request.sampling or Sampling()).over(self.info.defaults).max_tokens or self.info.context_length
        loading = _START_SECONDS + self.info.parameters // _LOADED_PER_SECOND  # in case the worker is new
        seconds = min(loading + tokens // _TOKENS_PER_SECOND, _MOST_SECONDS)
        # `spaces` blocks, even to close a stream, and reads from the context whose quota to draw on.
        return from_blocking(partial(self._items, Call(self._entry, self._options, request, seconds), on_cpu))

    def _items(self, call: Call, on_cpu: Source) -> Generator[Any, None, None]:
        begun = False
        try:
            with closing(self._send(call)) as items:
                for item in items:
                    begun = True
                    yield item
        except Exception as error:
            if self._failure:  # the server is stopping, and has ended the worker
                return
            if begun:
                log.error("ZeroGPU failed for %s", self._entry.id, exc_info=error)
                raise GenerationError(_WORKER_FAILED) from error
            cause = f"{error.title}: {error}" if hasattr(error, "title") else type(error).__name__
            log.warning("%s runs on the CPU for one request. %s", self._entry.id, cause)
            yield from read(on_cpu)
