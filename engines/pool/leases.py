"""A model's place in a pool, and the claims that keep it there. The pool's one condition guards both."""

import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Self

from engines.entry import CatalogEntry
from engines.protocol import Engine, Progress

WAITING_FOR_ROOM = Progress("waiting", "once other models' replies have ended")


@dataclass(eq=False)
class Resident:
    """One stay in memory, from the start of a load."""

    entry: CatalogEntry
    engine: Future[Engine] = field(default_factory=Future)
    progress: Progress = field(default_factory=lambda: Progress("waiting"))
    reserved: int = 0
    leases: set["Lease"] = field(default_factory=set)
    leaving: bool = False  # it is to make room, so new leases are held back
    outdated: bool = False  # its checkpoint has been saved again, which also holds them back
    held_back: set["Lease"] = field(default_factory=set)
    loaded_at: float = 0.0
    last_used: float = 0.0

    @property
    def idle(self) -> bool:
        return self.engine.done() and not self.leases

    @property
    def busy_since(self) -> float:
        """When the oldest of its leases got the engine."""
        return max(self.loaded_at, min((lease.since for lease in self.leases.copy()), default=time.monotonic()))

    def admit(self, lease: "Lease") -> None:
        lease.resident, lease.since = self, time.monotonic()
        (self.held_back if self.leaving or self.outdated else self.leases).add(lease)

    def pass_held_back(self, heir: "Resident") -> None:
        """To the model's next stay, or to this one if it need not leave after all."""
        self.leaving = False
        waiting, self.held_back = self.held_back, set()
        for lease in waiting:
            heir.admit(lease)


class Lease:
    """A claim on a model, which stays in memory until the claim is released. Also a context manager."""

    resident: Resident
    since: float

    def __init__(self, changed: threading.Condition, *, waits: bool) -> None:
        self._changed, self.waits = changed, waits

    @property
    def progress(self) -> Progress:
        return WAITING_FOR_ROOM if self in self.resident.held_back else self.resident.progress

    @property
    def crowded_out(self) -> bool:
        """Whether it waits for other leases to end. Its holder must then let go of any that it has."""
        return self.progress == WAITING_FOR_ROOM

    def ready(self, timeout: float = 0) -> bool:
        """Whether the load has ended, well or badly, waiting at most `timeout` seconds."""
        with self._changed:
            return self._changed.wait_for(self._is_ready, timeout)

    def engine(self) -> Engine:
        """Wait for the load. Raises its `EngineError` if it failed."""
        with self._changed:
            self._changed.wait_for(self._is_ready)
        return self.resident.engine.result()

    def release(self) -> None:
        with self._changed:
            if self in self.resident.leases:
                self.resident.last_used = time.monotonic()
            self.resident.leases.discard(self)
            self.resident.held_back.discard(self)
            self._changed.notify_all()

    def _is_ready(self) -> bool:
        return self.resident.engine.done() and self not in self.resident.held_back

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()
