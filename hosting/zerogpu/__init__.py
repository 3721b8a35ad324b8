"""ZeroGPU: a Space whose torch claims a card, but has one only inside `@spaces.GPU`, in a forked process."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from engines import CatalogEntry, Engine, Loader, LoadOptions, Progress, UnsupportedError, load_entry
from hosting.zerogpu import worker
from hosting.zerogpu.engine import GpuEngine, NoGpuError

if TYPE_CHECKING:
    import gradio as gr

_WORKER_FAILED = "ZeroGPU worker error"  # the title of the errors that `spaces` raises once it has been given a card


def is_zero_gpu(environment: Mapping[str, str]) -> bool:
    """As the `spaces` package reads it."""
    return environment.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")


class ZeroGpu:
    """Make it before the page is launched: a Space with no `@spaces.GPU` function by then is stopped."""

    page: gr.Blocks | None = None  # set it once the page is up

    def __init__(self, options: LoadOptions) -> None:
        try:
            import spaces
        except ImportError as error:
            raise UnsupportedError(
                f"SPACES_ZERO_GPU is set, but the spaces package cannot be imported ({error}). "
                "Unset the variable unless this is a ZeroGPU Space."
            ) from error
        self._answer = spaces.GPU(worker.answer)
        self._wants_card = options.device.startswith("cuda")
        if self._wants_card and options.backend == "native":
            raise UnsupportedError(
                "The native backend runs on the CPU, not on cuda. Leave out one of the two settings."
            )
        #: For the pool. This process never has a card, whatever torch says.
        self.options = replace(options, device="cpu") if self._wants_card or options.device == "auto" else options

    @property
    def loader(self) -> Loader | None:
        """For the pool; None if it needs no other than its own."""
        return self._load if self._wants_card else None

    def close(self) -> None:
        """Workers outlive their requests, to be used again."""
        for process in multiprocessing.active_children():
            process.kill()

    def _load(
        self,
        entry: CatalogEntry,
        options: LoadOptions,
        report: Callable[[Progress], None],
        reserve: Callable[[int], None],
    ) -> Engine:
        engine = load_entry(entry, options, report, reserve)
        if entry.remote or engine.info.backend == "keras":  # TensorFlow does not survive a fork
            return engine
        return cast(Engine, GpuEngine(engine, entry, replace(options, device="cuda", backend="torch"), self._call))

    def _call(self, call: worker.Call) -> Generator[Any, None, None]:
        import gradio as gr
        from gradio.context import LocalContext

        # From this `spaces` learns which sockets a new worker must close. Gradio sets it, but not for our own routes,
        # and a connection that a worker held would stay open after the server had closed it.
        LocalContext.blocks.set(self.page)
        try:
            yield from self._answer(call)
        except gr.Error as error:
            if error.title == _WORKER_FAILED:
                raise
            raise NoGpuError(f"{error.title}: {error}") from error
