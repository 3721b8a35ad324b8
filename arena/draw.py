"""Drawing two models at random from those that load."""

import random
import time
from collections.abc import Generator

from engines import EngineError, Lease, LoadError, ModelPool

FAILURE_SECONDS = 600  # how long a model that did not load is drawn only as a last resort


class Draw:
    def __init__(self, pool: ModelPool) -> None:
        self._pool = pool
        self._failed_at: dict[str, float] = {}

    def attempt(self) -> Generator[tuple[str, ...], None, None]:
        """Yields () while loads are under way, and then the pair, which is held in memory until the generator closes.

        It never blocks. Each model that fails gives way to the next in a shuffled order.
        """
        waiting = [entry.id for entry in self._pool.catalog]
        random.SystemRandom().shuffle(waiting)  # a seeded generator could be predicted from earlier battles
        waiting.sort(key=self._failed_lately)
        leases: dict[str, Lease] = {}
        crowded: list[str] = []  # refused for lack of memory
        try:
            while len(leases) + len(waiting) >= 2:
                while len(leases) < 2:
                    leases[waiting[0]] = self._pool.lease(waiting[0], wait=False)
                    del waiting[0]
                ended = [model for model, lease in leases.items() if lease.ready()]
                failed = [model for model in ended if not self._loaded(model, leases[model])]
                # Another visitor's load may be waiting for the room of the very model that this draw holds.
                failed += [model for model, lease in leases.items() if model not in ended and lease.crowded_out]
                for model in failed:
                    leases.pop(model).release()
                crowded += [model for model in failed if not self._failed_lately(model)]
                if crowded and len(leases) == 1 and not waiting:  # nothing fits beside it, but two others may
                    waiting, crowded = crowded, []
                    with leases.popitem()[1] as last:
                        while not (last.ready() or last.crowded_out):  # a load holds its memory until it ends
                            yield ()
                if len(ended) == 2 and not failed:
                    # Shuffled again, or a model that replaced a failed one would always be B.
                    yield tuple(random.SystemRandom().sample(list(leases), 2))
                    return
                yield ()
            raise LoadError(
                "A blind battle needs two models that load and fit in memory together, and this server has fewer "
                "at the moment. Side by side shows why a model does not load."
            )
        finally:
            for lease in leases.values():
                lease.release()

    def _loaded(self, model: str, lease: Lease) -> bool:
        try:
            lease.engine()
        except EngineError as error:
            if isinstance(error, LoadError):  # a lack of memory passes when other replies end
                self._failed_at[model] = time.monotonic()
            return False
        self._failed_at.pop(model, None)
        return True

    def _failed_lately(self, model: str) -> bool:
        return model in self._failed_at and time.monotonic() - self._failed_at[model] < FAILURE_SECONDS
