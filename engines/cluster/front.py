"""The cluster as the front process sees it: a loader of engines, and the latest word from each replica."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import astuple
from functools import partial

from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from engines.bridge import submit
from engines.cluster.caller import Caller
from engines.cluster.deployment import Deployment
from engines.cluster.engine import ClusterEngine
from engines.cluster.options import ClusterOptions, ReplicaSetup
from engines.cluster.orders import ReplicaReport
from engines.entry import CatalogEntry
from engines.pool import ModelStatus
from engines.protocol import Activity, Engine, Progress

_REPORT_SECONDS = 1
_REPORT_PATIENCE_SECONDS = 5


class Cluster:
    def __init__(self, options: ClusterOptions, setup: ReplicaSetup, cleanup: ExitStack) -> None:
        """Adds to `cleanup`, which `close` runs."""
        self.options = options
        self.reports: tuple[ReplicaReport, ...] = ()  # of the replicas that answer; reading it never blocks
        self._served: set[str] = set()
        self._cleanup = cleanup
        deployment = Deployment(options, setup)
        self._handle = deployment.handle
        if not options.is_local:  # a local Ray ends as a whole
            cleanup.callback(deployment.remove)
        cleanup.callback(self._handle.shutdown)
        deployment.wait()
        submit(self._ask()).result()

    def watch(self, follow: Callable[[set[str]], None]) -> None:
        """Keep the reports fresh. After each round, `follow` gets the ids of loaded models that no replica holds."""
        follow(set())
        self._cleanup.callback(submit(self._keep_asking(follow)).cancel)

    def load(self, entry: CatalogEntry, report: Callable[[Progress], None]) -> Engine:
        engine = ClusterEngine(entry, Caller(self._handle), partial(self._activity, entry.id), report)
        self._served.add(entry.id)
        return engine

    def copies(self, model_id: str) -> list[ModelStatus]:
        """The model's status on each replica that holds it."""
        return [report.models[model_id] for report in self.reports if model_id in report.models]

    def close(self) -> None:
        self._cleanup.close()

    def _activity(self, model_id: str) -> Activity:
        each = [astuple(copy.activity) for copy in self.copies(model_id) if copy.activity]
        return Activity(*map(sum, zip(*each, strict=True))) if each else Activity(0, 0, 0)

    async def _keep_asking(self, follow: Callable[[set[str]], None]) -> None:
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            served = set(self._served)  # a load that ends after the question is not in the answer
            if await self._ask():
                follow({model_id for model_id in served if not self.copies(model_id)})

    async def _ask(self) -> bool:
        """Returns whether the reports are new. While a replica hangs, the old ones stand."""
        answers = []
        try:
            with suppress(RayError, RayServeException):  # there is no replica
                asked = self._handle.broadcast("report")
                answers = await asked.results_async(timeout_s=_REPORT_PATIENCE_SECONDS, return_exceptions=True)
        except TimeoutError:
            return False
        reports = [answer for answer in answers if isinstance(answer, ReplicaReport)]
        self.reports = tuple(sorted(reports, key=lambda report: report.id))
        return True
