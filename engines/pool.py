"""The models that are in memory: each loaded once, on first use, and unloaded to fit a budget."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Literal, Protocol, Self

from engines.catalog import Catalog, CatalogEntry
from engines.errors import EngineError, LoadError, NotEnoughMemoryError
from engines.loading import LoadOptions, load_entry
from engines.machine import format_bytes, total_memory
from engines.protocol import Activity, Engine, ModelInfo, Progress

log = logging.getLogger(__name__)
DEFAULT_BUDGET_SHARE = 0.6


class Loader(Protocol):
    def __call__(
        self,
        entry: CatalogEntry,
        options: LoadOptions,
        report: Callable[[Progress], None],
        reserve: Callable[[int], None],
    ) -> Engine:
        """Load a model, on a thread of its own, calling `reserve` with the bytes it needs before taking them.

        An engine whose model lives in another process reserves nothing. It is then never unloaded to make room.
        """


@dataclass(frozen=True)
class ModelStatus:
    state: Literal["unloaded", "loading", "loaded"]
    reserved_bytes: int = 0  # its share of the memory budget: weights and prefix cache
    activity: Activity | None = None  # if loaded


@dataclass
class _Resident:
    engine: Future[Engine] = field(default_factory=Future)
    progress: Progress = field(default_factory=lambda: Progress("waiting"))
    reserved: int = 0
    leases: int = 0
    last_used: float = 0.0


class Lease:
    """A claim on a model, which stays in memory until the claim is released. Also a context manager."""

    def __init__(self, resident: _Resident, lock: threading.RLock) -> None:
        self._resident, self._lock, self._held = resident, lock, True

    @property
    def progress(self) -> Progress:
        return self._resident.progress

    def ready(self, timeout: float = 0) -> bool:
        """Whether the load has ended, well or badly, waiting at most `timeout` seconds."""
        return bool(wait([self._resident.engine], timeout).done)

    def engine(self) -> Engine:
        """Wait for the load. Raises its `EngineError` if it failed."""
        return self._resident.engine.result()

    def release(self) -> None:
        with self._lock:
            if self._held:
                self._held = False
                self._resident.leases -= 1
                self._resident.last_used = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


class ModelPool:
    """Hands out the models of a catalog. No method blocks on a load, so an event loop may call them."""

    def __init__(
        self,
        catalog: Catalog,
        options: LoadOptions | None = None,
        *,
        memory_budget: int | None = None,
        loader: Loader = load_entry,
    ) -> None:
        self.catalog = catalog
        self.options = options or LoadOptions()
        self.memory_budget = int(total_memory() * DEFAULT_BUDGET_SHARE) if memory_budget is None else memory_budget
        self._loader = loader
        self._residents: dict[str, _Resident] = {}
        self._seen: dict[str, ModelInfo] = {}
        self._lock = threading.RLock()  # the garbage collector may release a lease on a thread that holds it

    def lease(self, model_id: str) -> Lease:
        """Claim a catalog model, starting its load in the background unless it is loaded or loading."""
        entry = self.catalog[model_id]
        with self._lock:
            resident = self._residents.get(entry.id)
            if resident is None:
                resident = self._residents[entry.id] = _Resident()
                threading.Thread(target=self._load, args=(entry, resident), name="terrarium-load", daemon=True).start()
            resident.leases += 1
        return Lease(resident, self._lock)

    def info(self, model_id: str) -> ModelInfo | None:
        """A model's description, if it has been loaded at any time."""
        return self._seen.get(model_id)

    def status(self, model_id: str) -> ModelStatus:
        with self._lock:
            resident = self._residents.get(self.catalog[model_id].id)
            if resident is None or not resident.engine.done():
                return ModelStatus("loading", resident.reserved) if resident else ModelStatus("unloaded")
        return ModelStatus("loaded", resident.reserved, resident.engine.result().activity())

    def loaded(self) -> list[str]:
        with self._lock:
            return [model_id for model_id, resident in self._residents.items() if resident.engine.done()]

    def close(self) -> None:
        """Unload every loaded model."""
        with self._lock:
            residents = [self._residents.pop(model_id) for model_id in self.loaded()]
        for resident in residents:
            resident.engine.result().close()

    def _load(self, entry: CatalogEntry, resident: _Resident) -> None:
        def report(progress: Progress) -> None:
            resident.progress = progress

        try:
            engine = self._loader(entry, self.options, report, lambda size: self._reserve(entry, resident, size))
        except BaseException as error:  # even a Rust panic must end the wait
            with self._lock:
                del self._residents[entry.id]  # so that the next lease tries again
            resident.engine.set_exception(_explain(entry, error))
        else:
            self._seen[entry.id] = engine.info
            resident.last_used = time.monotonic()
            resident.engine.set_result(engine)

    def _reserve(self, entry: CatalogEntry, resident: _Resident, size: int) -> None:
        with self._lock:
            others = {key: other for key, other in self._residents.items() if other is not resident and other.reserved}
            idle = [model_id for model_id, other in others.items() if other.engine.done() and not other.leases]
            busy = sum(other.reserved for model_id, other in others.items() if model_id not in idle)
            if busy + size > self.memory_budget:
                raise NotEnoughMemoryError(self._refusal(entry, size, busy))
            idle.sort(key=lambda model_id: others[model_id].last_used)
            resident.reserved = size
            unloaded = []
            while sum(other.reserved for other in self._residents.values()) > self.memory_budget:
                unloaded.append(self._residents.pop(idle.pop(0)))
        for other in unloaded:
            other.engine.result().close()

    def _refusal(self, entry: CatalogEntry, size: int, busy: int) -> str:
        needs, budget = f"{entry.name} needs {format_bytes(size)}", format_bytes(self.memory_budget)
        if size > self.memory_budget:
            return f"{needs}, but the memory budget is {budget}. Choose a smaller model or raise --memory-budget."
        return (
            f"{needs}, but models in use hold {format_bytes(busy)} of the {budget} memory budget. "
            "Try again when their replies have ended."
        )


def _explain(entry: CatalogEntry, error: BaseException) -> EngineError:
    if isinstance(error, EngineError):
        log.warning("%s did not load: %s", entry.id, error)
        return error.with_traceback(None)  # its frames hold the half-built model
    log.error("%s did not load", entry.id, exc_info=error)
    return LoadError(f"{entry.name} did not load ({type(error).__name__}). The server's log has the details.")
