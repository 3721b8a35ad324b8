"""Who gets the memory budget: loads queue for it, and models in use take turns to leave."""

import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence

from engines.errors import BusyError, NotEnoughMemoryError
from engines.machine import format_bytes
from engines.pool.leases import WAITING_FOR_ROOM, Resident

ROOM_SECONDS = 45.0  # under the minute for which a share link's relay waits for an answer
_TURN = 1 / 15  # of that: how long a model in use stays at least, so that loading does not crowd out replying
_GPU_SHARE = 0.6  # that models fill together. The rest is for activations, CUDA graphs and compiling


class NoRoomError(BusyError, NotEnoughMemoryError):
    """Models in use hold the memory that another needs."""


class OverBudgetError(NotEnoughMemoryError):
    """The model would not fit even alone."""

    def __init__(self, message: str, budget: int = 0, on_gpu: bool = False) -> None:
        super().__init__(message)
        self.budget, self.on_gpu = budget, on_gpu


class Room:
    """Call it with `changed` held. It marks residents as leaving, and the pool removes them."""

    def __init__(self, residents: Mapping[str, Resident], changed: threading.Condition, seconds: float) -> None:
        self._residents, self._changed, self._seconds = residents, changed, seconds
        self._queue: deque[Resident] = deque()

    def wait(self, resident: Resident, size: int, budget: int, gpu: float) -> list[Resident]:
        """Returns the idle models whose unloading makes room for `size` bytes."""
        name, needs = resident.entry.name, format_bytes(size)
        if size > gpu < budget:
            message = f"{name} needs {needs}, but the GPU has {format_bytes(gpu)} for models."
            raise OverBudgetError(f"{message} Choose a smaller model or a lower precision.", int(gpu), on_gpu=True)
        if size > budget:
            raise OverBudgetError(
                f"{name} needs {needs}, but the memory budget is {format_bytes(budget)}. "
                "Choose a smaller model, raise --memory-budget or lower --cache-memory.",
                budget,
            )
        budget = int(min(budget, max(size, gpu * _GPU_SHARE)))  # a model that is alone may have all of the GPU
        deadline, progress = time.monotonic() + self._seconds, resident.progress
        self._queue.append(resident)
        unloaded: list[Resident] = []
        try:
            while True:
                others = [other for other in self._residents.values() if other is not resident and other.reserved]
                missing = sum(other.reserved for other in others) + size - budget
                if missing <= 0:
                    return []
                first = self._queue[0] is resident
                idle = sorted((other for other in others if other.idle), key=lambda other: other.last_used)
                if first and (unloaded := _enough(idle, missing)):
                    return unloaded
                left = deadline - time.monotonic()
                if left <= 0 or not any(lease.waits for lease in resident.leases.copy()):
                    busy = format_bytes(sum(other.reserved for other in others if not other.idle))
                    raise NoRoomError(
                        f"{name} needs {needs}, but models in use hold {busy} of the {format_bytes(budget)} memory "
                        "budget. Try again when their replies have ended."
                    )
                if first:
                    self._ask_to_leave(others, missing)
                resident.progress = WAITING_FOR_ROOM
                self._changed.wait(min(left, self._seconds * _TURN / 4))
        finally:
            if self._queue[0] is resident:
                self._keep_all_but(unloaded)
            self._queue.remove(resident)
            resident.progress = progress
            self._changed.notify_all()

    def _ask_to_leave(self, others: Sequence[Resident], missing: int) -> None:
        """Left open to new leases, a popular model would never fall idle.

        One that has been on a single request for longer than a load may wait is left alone: its other visitors
        would be held up for nothing.
        """
        now = time.monotonic()
        able = [
            other
            for other in others
            if other.engine.done()
            and (other.idle or now - other.loaded_at >= self._seconds * _TURN)
            and now - other.busy_since < self._seconds
        ]
        able.sort(key=lambda other: (not other.idle, not other.leaving, -other.busy_since))
        leaving = _enough(able, missing)
        self._keep_all_but(leaving)
        for other in leaving:
            other.leaving = True

    def _keep_all_but(self, leaving: Sequence[Resident]) -> None:
        for other in self._residents.values():
            if other.leaving and other not in leaving:
                other.pass_held_back(other)
                self._changed.notify_all()


def _enough(candidates: Sequence[Resident], missing: int) -> list[Resident]:
    """The first few that free this many bytes, less those that the later ones make needless. Empty if none do."""
    chosen: list[Resident] = []
    for candidate in candidates:
        chosen.append(candidate)
        missing -= candidate.reserved
        if missing <= 0:
            for earlier in reversed(chosen[:-1]):
                if earlier.reserved <= -missing:
                    chosen.remove(earlier)
                    missing += earlier.reserved
            return chosen
    return []
