"""ZeroGPU: a Space whose torch claims a GPU, but has one only inside `@spaces.GPU`, in a forked process."""

import multiprocessing
from collections.abc import Callable, Mapping
from dataclasses import replace

from engines.entry import CatalogEntry
from engines.errors import UnsupportedError
from engines.load_options import LoadOptions
from engines.loading import load_entry
from engines.pool import Loader
from engines.protocol import Engine, Progress
from engines.zerogpu import worker


def is_zero_gpu(environment: Mapping[str, str]) -> bool:
    """As the `spaces` package reads it."""
    return environment.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")


class ZeroGpu:
    """Make it before the page is launched: a Space with no `@spaces.GPU` function by then is stopped."""

    def __init__(self, options: LoadOptions) -> None:
        try:
            import spaces
        except ImportError as error:
            raise UnsupportedError(
                f"SPACES_ZERO_GPU is set, but the spaces package cannot be imported ({error}). "
                "Unset the variable unless this is a ZeroGPU Space."
            ) from error
        self._answer = spaces.GPU(worker.answer, duration=lambda call: call.seconds)
        self._wants_gpu = options.device.startswith("cuda")
        if self._wants_gpu and options.backend == "native":
            raise UnsupportedError(
                "The native backend runs on the CPU, not on cuda. Leave out one of the two settings."
            )
        #: For the pool. This process never has a GPU, whatever torch says.
        self.options = replace(options, device="cpu") if self._wants_gpu or options.device == "auto" else options

    @property
    def loader(self) -> Loader | None:
        """For the pool; None if it needs no other than its own."""
        return self._load if self._wants_gpu else None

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
        from engines.local import LocalEngine
        from engines.zerogpu.engine import GpuEngine

        engine = load_entry(entry, options, report, reserve)
        if not isinstance(engine, LocalEngine) or engine.info.backend == "keras":  # TensorFlow does not survive a fork
            return engine
        return GpuEngine(engine, entry, replace(options, device="cuda", backend="torch"), self._answer)
