"""One model's work for a page, and the moments at which to show it. No Gradio here."""

import asyncio
from collections.abc import AsyncGenerator

from engines import ModelPool, Progress
from evaluation.runs import ModelRun
from hosting.admission import free_ticket
from hosting.conversation import Ending
from hosting.slots import Ticket

UPDATE_SECONDS = 0.1  # browsers fall behind at twice this rate


class Job(ModelRun):
    """Starts at once on the running event loop. `_work` calls `_end` when the model has finished."""

    def __init__(self, pool: ModelPool, model_id: str, ticket: Ticket | None) -> None:
        super().__init__(pool.catalog[model_id])
        self.ending: Ending | None = None
        self.deltas = 0
        self.begun = asyncio.Future[None]()  # with the first delta, which is shown without delay
        self._ticket = ticket or free_ticket()
        self.task = self._ticket.start(self.run(pool, self._ticket))
        self.task.add_done_callback(self._settle)

    @property
    def progress(self) -> Progress | None:
        """While it is in the queue, and while the model loads."""
        return self.loading if self.state == "loading" else None

    def stop(self) -> None:
        """End the work, and keep what has been written. Call it on the event loop."""
        if not self.ending:
            self._end("stopped")
            self.task.cancel()

    def _count_delta(self) -> None:
        if not self.deltas:
            self.begun.set_result(None)
        self.deltas += 1

    def _end(self, ending: Ending) -> None:
        self.ending = ending

    def _settle(self, task: object) -> None:
        if not self.ending:
            self.error = self.error or "The reply was cut short. Try again."
            self._end("failed")


async def follow(*jobs: Job) -> AsyncGenerator[bool, None]:
    """Yield whether all have ended, whenever the jobs should be shown again. Deltas in between are merged."""
    shown = None
    while not all(job.ending for job in jobs):
        # Taken before the yield, so that what happens during it cuts the pause short.
        urgent = [job.task for job in jobs if not job.ending] + [job.begun for job in jobs if not job.deltas]
        if (state := [(job.state, job.progress, job.ending, job.deltas) for job in jobs]) != shown:
            shown = state
            yield False
        # An update costs the browser more with each reply in it.
        await asyncio.wait(urgent, timeout=UPDATE_SECONDS * len(jobs) ** 0.5, return_when=asyncio.FIRST_COMPLETED)
    yield True
