"""An engine whose requests run in ZeroGPU's worker. The same model on the CPU checks them, and stands in for a card."""

import asyncio
import logging
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from contextlib import aclosing, closing, suppress
from contextvars import copy_context
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from engines import (
    Activity,
    CatalogEntry,
    Delta,
    Engine,
    EngineError,
    GenerationError,
    LoadOptions,
    Prompt,
    Sampling,
    TokenLogprob,
)
from hosting.host_paths import without_paths
from hosting.zerogpu.worker import Call

if TYPE_CHECKING:
    import numpy as np

log = logging.getLogger(__name__)
_NOTE = "It runs on a shared GPU, on each visitor's daily quota. Past that, or if no GPU is free, it runs on the CPU."
_UNLOADED = "The model has been unloaded, or the server is stopping. Try again in a moment."
_WORKER_FAILED = (
    "The GPU stopped before the end. It is lent for about a minute at a time, so try again with fewer tokens. "
    "The server's log has the details."
)


class NoGpuError(Exception):
    """No card was lent, as the quota is spent or all are busy. The call has not started."""


class GpuEngine:
    """See `Engine`. Each request is first made of the CPU's engine, which refuses a bad one and starts no work."""

    def __init__(
        self, cpu: Engine, entry: CatalogEntry, options: LoadOptions, send: Callable[[Call], Generator[Any, None, None]]
    ) -> None:
        # Foreign code that is not compiled keeps its precision. For the rest, every card of ZeroGPU has bfloat16.
        chosen = options.precision != "auto" or ("sliding_window" in cpu.info.capabilities and not cpu.info.compiled)
        precision = cpu.info.precision if chosen else "bfloat16"
        self._cpu, self._entry, self._options, self._send = cpu, entry, replace(options, precision=precision), send
        self.info = replace(
            cpu.info, device="cuda", backend="torch", precision=precision, notes=(*cpu.info.notes, _NOTE)
        )
        self._running: set[object] = set()
        self._readers: set[Callable[[Any], None]] = set()
        self._closed = False

    def __getattr__(self, name: str) -> Any:
        """The tokenizer's methods."""
        return getattr(self._cpu, name)

    def activity(self) -> Activity:
        activity = self._cpu.activity()
        return replace(activity, running=activity.running + len(self._running))

    def stream(self, prompt: Prompt, sampling: Sampling | None = None, **options: Any) -> Generator[Delta, None, None]:
        return self._stream("stream", prompt, sampling, **options)

    def astream(self, prompt: Prompt, sampling: Sampling | None = None, **options: Any) -> AsyncGenerator[Delta, None]:
        return self._astream("astream", prompt, sampling, **options)

    def stream_many(
        self, prompts: Sequence[Prompt], sampling: Sampling | Sequence[Sampling] | None = None, **options: Any
    ) -> Generator[tuple[int, Delta], None, None]:
        return self._stream("stream_many", prompts, sampling, **options)

    def ascore(self, prompt: Prompt, **options: Any) -> AsyncGenerator[list[TokenLogprob], None]:
        return self._astream("ascore", prompt, **options)

    def logits(self, ids: Sequence[int]) -> "np.ndarray":
        return self._result("logits", ids)

    def score(self, prompt: Prompt) -> list[float]:
        return self._result("score", prompt)

    def close(self) -> None:
        self._closed = True
        for deliver in list(self._readers):
            deliver(GenerationError(_UNLOADED))
        self._cpu.close()

    def _result(self, method: str, *arguments: Any) -> Any:
        with suppress(NoGpuError):
            [result] = self._on_gpu(Call(self._entry, self._options, method, arguments, {}))
            return result
        return getattr(self._cpu, method)(*arguments)

    def _stream(self, method: str, *arguments: Any, **keywords: Any) -> Generator[Any, None, None]:
        on_cpu = getattr(self._cpu, method)(*arguments, **keywords)

        def items() -> Generator[Any, None, None]:
            try:
                yield from self._on_gpu(Call(self._entry, self._options, method, arguments, keywords))
            except NoGpuError:
                yield from on_cpu

        return items()

    def _astream(self, method: str, *arguments: Any, **keywords: Any) -> AsyncGenerator[Any, None]:
        on_cpu = getattr(self._cpu, method)(*arguments, **keywords)
        on_gpu = self._from_thread(self._on_gpu(Call(self._entry, self._options, method, arguments, keywords)))

        async def items() -> AsyncGenerator[Any, None]:
            async with aclosing(on_gpu), aclosing(on_cpu):
                try:
                    async for item in on_gpu:
                        yield item
                except NoGpuError:
                    async for item in on_cpu:
                        yield item

        return items()

    def _on_gpu(self, call: Call) -> Generator[Any, None, None]:
        self._running.add(ticket := object())
        try:
            self._check_open()
            with closing(self._send(call)) as items:
                for item in items:
                    self._check_open()
                    if isinstance(item, EngineError):
                        item.args = (without_paths(str(item)),)  # the worker loads past the pool's own loader
                        raise item
                    yield item
        except EngineError:
            raise
        except NoGpuError as refusal:
            log.warning("%s runs on the CPU for one request. %s", self._entry.id, refusal)
            raise
        except Exception as error:
            self._check_open()
            log.error("ZeroGPU failed for %s", self._entry.id, exc_info=error)
            raise GenerationError(_WORKER_FAILED) from error
        finally:
            self._running.discard(ticket)

    def _check_open(self) -> None:
        if self._closed:
            raise GenerationError(_UNLOADED)

    async def _from_thread(self, items: Generator[Any, None, None]) -> AsyncGenerator[Any, None]:
        """`spaces` blocks, even to close a stream. The thread gets this context, which says whose quota to draw on."""
        arrivals: asyncio.Queue[Any] = asyncio.Queue()
        event_loop = asyncio.get_running_loop()

        def deliver(item: Any) -> None:
            with suppress(RuntimeError):  # the event loop has closed
                event_loop.call_soon_threadsafe(arrivals.put_nowait, item)

        def carry() -> None:
            try:
                with closing(items):
                    for item in items:
                        if deliver not in self._readers:
                            return
                        deliver(item)
                deliver(None)
            except Exception as error:
                deliver(error)

        self._readers.add(deliver)
        try:
            threading.Thread(target=copy_context().run, args=(carry,), name="terrarium-zerogpu", daemon=True).start()
            while (item := await arrivals.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item
        finally:
            self._readers.discard(deliver)
