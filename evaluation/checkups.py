"""The checkup of a model in the pool."""

import asyncio
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace

from engines import CatalogEntry, Engine, Finding, ModelPool, RequestError, check_engine
from evaluation.runs import ModelRun
from hosting.admission import free_ticket
from hosting.engine import HostedEngine
from hosting.host_paths import without_paths
from hosting.slots import Ticket


class Checkup(ModelRun):
    """The checks block, so they run on `examiner`. A stop takes effect when the check in progress has ended."""

    def __init__(self, entry: CatalogEntry, text: str | None, pool: ModelPool, examiner: Executor) -> None:
        super().__init__(entry)
        self.findings: list[Finding] = []
        self.begun = False  # whether its turn has come
        self._text, self._pool, self._examiner = text, pool, examiner

    async def run(self, pool: ModelPool, ticket: Ticket | None = None) -> None:
        self._ticket = ticket or free_ticket()
        await super().run(pool, self._ticket)

    async def _work(self, engine: HostedEngine) -> None:
        with engine.one_request(), self._ticket.aside():  # or checkups that wait for `examiner` could hold every slot
            await asyncio.get_running_loop().run_in_executor(self._examiner, self._examine, engine.inner)

    def _examine(self, engine: Engine) -> None:
        self.begun = True
        # A lease of its own, since a stop releases the run's while this thread is still inside the model.
        # It is not waited for: if the model is making room, it would wait for the run's.
        with self._pool.lease(self.entry.id), closing(check_engine(engine, self.entry, self._text)) as findings:
            for finding in findings:
                if self.state != "running":
                    break
                if finding.check == "text":  # no verdict on the model
                    raise RequestError(f"{finding.meaning} {finding.advice}")
                # A check may load the model itself, and so quote a failure that the pool has not seen.
                self.findings.append(replace(finding, advice=without_paths(finding.advice)))
