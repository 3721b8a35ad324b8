"""The models that are in memory: each loaded once, on first use, and unloaded to fit a budget."""

import gc
import logging
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol, cast

from engines.base import BaseEngine
from engines.catalog import Catalog
from engines.entry import CatalogEntry
from engines.errors import BusyError, EngineError, LoadError, StuckError
from engines.files.stamps import may_be_saved_again, saved_again
from engines.load_options import LoadOptions
from engines.loading import announce, load_entry
from engines.machine import return_memory, total_memory, use_one_heap
from engines.pool.leases import Lease, Resident
from engines.pool.room import ROOM_SECONDS, Room
from engines.pool.watchdog import Hang, watch
from engines.protocol import Activity, Engine, ModelInfo, Progress

__all__ = ["Lease", "Loader", "ModelPool", "ModelStatus"]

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

        `reserve` may wait for room. An engine whose model lives in another process reserves nothing, and is then
        never unloaded to make room.
        """


@dataclass(frozen=True)
class ModelStatus:
    state: Literal["unloaded", "loading", "loaded", "stuck"]
    reserved_bytes: int = 0  # its share of the memory budget: weights and cache memory
    activity: Activity | None = None  # if loaded


class ModelPool:
    """Hands out the models of a catalog. No method blocks on a load, so an event loop may call them."""

    def __init__(
        self,
        catalog: Catalog,
        options: LoadOptions | None = None,
        *,
        memory_budget: int | None = None,
        loader: Loader = load_entry,
        room_seconds: float = ROOM_SECONDS,
    ) -> None:
        """A load waits at most `room_seconds` for models in use to make room, and then fails with a `BusyError`."""
        use_one_heap()
        self.catalog = catalog
        self.options = options or LoadOptions()
        self.memory_budget = int(total_memory() * DEFAULT_BUDGET_SHARE) if memory_budget is None else memory_budget
        self.loader = loader
        self._residents: dict[str, Resident] = {}
        self._seen: dict[str, ModelInfo] = {}
        self._hangs: dict[str, Hang] = {}  # until the model has loaded again
        self._hang_counts: Counter[str] = Counter()
        self._stopped = False
        # Re-entrant, since the garbage collector may release a lease on a thread that holds it.
        self._changed = threading.Condition(threading.RLock())
        self._room = Room(self._residents, self._changed, room_seconds)

    def lease(self, model_id: str, *, wait: bool = True) -> Lease:
        """Claim a catalog model, starting its load in the background unless it is loaded or loading.

        Without `wait`, the load is refused at once if models in use hold the memory. A model whose checkpoint has
        been saved again is loaded again, once the replies in progress have ended.
        """
        entry, lease = self.catalog[model_id], Lease(self._changed, waits=wait)
        outdated = (info := self._seen.get(entry.id)) and may_be_saved_again(info.stamps)
        with self._changed:
            resident = self._residents.get(entry.id) or self._start_load(entry)
            if outdated and resident.engine.done() and info is self._seen[entry.id] and not resident.outdated:
                resident.outdated = True
                threading.Thread(target=self._retire, args=(resident,), name="terrarium-unload", daemon=True).start()
            resident.admit(lease)
        return lease

    def info(self, model_id: str) -> ModelInfo | None:
        """A model's description, if it has been loaded at any time."""
        return self._seen.get(model_id)

    def status(self, model_id: str) -> ModelStatus:
        with self._changed:
            resident = self._residents.get(model_id := self.catalog[model_id].id)
            if resident is None:
                return ModelStatus("stuck" if model_id in self._hangs else "unloaded")
            if not resident.engine.done():
                return ModelStatus("loading", resident.reserved)
        return ModelStatus("loaded", resident.reserved, resident.engine.result().activity())

    def loaded(self) -> list[str]:
        with self._changed:
            return [model_id for model_id, resident in self._residents.items() if resident.engine.done()]

    def unload(self, model_id: str) -> None:
        """Unload a model if it is loaded and nobody holds it."""
        with self._changed:
            resident = self._residents.get(model_id)
            if resident is None or not resident.idle:
                return
            self._remove(resident)
        _close([resident])

    def close(self) -> None:
        """Unload every loaded model."""
        with self._changed:
            residents = [self._residents.pop(model_id) for model_id in self.loaded()]
            for resident in residents:
                resident.outdated = False
                resident.pass_held_back(resident)
            self._changed.notify_all()
        for resident in residents:
            resident.engine.result().close()

    def shut_down(self) -> None:
        """As `close`, for good. Leases that wait, and later ones, fail with a `BusyError`."""
        with self._changed:
            self._stopped = True
            for resident in list(self._residents.values()):
                if not resident.engine.done():  # a load cannot be interrupted, so it is left behind
                    self._fail(resident, _stopping())
                elif resident.held_back:
                    resident.pass_held_back(self._start_load(resident.entry))
        self.close()

    def _start_load(self, entry: CatalogEntry) -> Resident:
        resident = Resident(entry)
        hang = self._hangs.get(entry.id)
        if refusal := _stopping() if self._stopped else hang and hang.refusal():
            resident.engine.set_exception(refusal)
        else:
            self._residents[entry.id] = resident
            threading.Thread(target=self._load, args=(resident,), name="terrarium-load", daemon=True).start()
        return resident

    def _holds(self, resident: Resident) -> bool:
        return self._residents.get(resident.entry.id) is resident

    def _fail(self, resident: Resident, error: EngineError) -> None:
        resident.engine.set_exception(error)
        self._remove(resident)  # so that the next lease tries again

    def _remove(self, resident: Resident) -> None:
        del self._residents[resident.entry.id]
        if resident.held_back:
            resident.pass_held_back(self._start_load(resident.entry))
        self._changed.notify_all()

    def _retire(self, resident: Resident) -> None:
        """Unless its checkpoint proves half written. That answers only the leases that came before it was read."""
        while True:
            with self._changed:
                earlier = set(resident.held_back)
            if saved_again(self._seen[resident.entry.id].stamps):
                break
            with self._changed:
                later, resident.outdated = resident.held_back - earlier, False
                for lease in resident.held_back & earlier:
                    resident.held_back.discard(lease)
                    resident.admit(lease)
                resident.outdated = bool(later)
                self._changed.notify_all()
                if not later:
                    return
        with self._changed:
            self._changed.wait_for(lambda: not resident.leases or self._stopped)
            if not self._holds(resident):
                return
            self._remove(resident)
        _close([resident])

    def _load(self, resident: Resident) -> None:
        entry = resident.entry

        def report(progress: Progress) -> None:
            resident.progress = progress

        watched = (resident, threading.get_ident())
        try:
            threading.Thread(target=self._watch, args=watched, name="terrarium-watchdog", daemon=True).start()
            engine = self.loader(entry, self.options, report, lambda size: self._reserve(resident, size))
            self._seen[entry.id] = engine.info
            announce(entry, engine.info)
        except BaseException as error:  # even a Rust panic must end the wait
            with self._changed:
                if self._holds(resident):
                    self._fail(resident, _explain(entry, error))
            return
        with self._changed:
            if self._holds(resident):
                self._hangs.pop(entry.id, None)
                resident.loaded_at = resident.last_used = time.monotonic()
                resident.engine.set_result(engine)
                self._changed.notify_all()
                return
        engine.close()

    def _watch(self, resident: Resident, loader: int) -> None:
        model_id, seconds = resident.entry.id, self.options.stuck_seconds
        pause = seconds * 2 ** self._hang_counts[model_id]
        hang = watch(resident, loader, seconds, pause, lambda: self._holds(resident))
        with self._changed:
            if hang is None or not self._holds(resident):
                return
            log.error("%s\n%s", hang.message, "".join(traceback.format_list(hang.frames)).rstrip())
            self._hangs[model_id] = hang
            self._hang_counts[model_id] += 1
            if not resident.engine.done():
                resident.engine.set_exception(StuckError(hang.message))
            self._remove(resident)
        if engine := None if resident.engine.exception() else resident.engine.result():
            cast(BaseEngine, engine).fail(StuckError(hang.message))
            engine.close()
        hang.interrupt()

    def _reserve(self, resident: Resident, size: int) -> None:
        from engines.backends import choose_device, gpu_memory  # imports torch

        gpu = gpu_memory(choose_device(self.options.device))
        with self._changed:
            if not self._holds(resident):  # it was given up, and must not push out others
                raise _stopping()
            unloaded = self._room.wait(resident, size, self.memory_budget, gpu)
            resident.reserved = size
            for other in unloaded:
                self._remove(other)
        _close(unloaded)


def _close(residents: list[Resident]) -> None:
    for resident in residents:
        resident.engine.result().close()
    if any(resident.reserved for resident in residents):
        gc.collect()  # a finished job may wait in a reference cycle, and holds the runner
        return_memory()


def _explain(entry: CatalogEntry, error: BaseException) -> EngineError:
    if isinstance(error, EngineError):
        log.warning("%s did not load: %s", entry.id, error)
        return error.with_traceback(None)  # its frames hold the half-built model
    log.error("%s did not load", entry.id, exc_info=error)
    return LoadError(f"{entry.name} did not load ({type(error).__name__}). The server's log has the details.")


def _stopping() -> BusyError:
    return BusyError("The server is stopping. Try again when it is back.")
