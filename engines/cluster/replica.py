"""A replica: a pool of its own, with its own batching and lazy loading, that carries out the front's orders."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any, cast

import psutil
import ray
from ray import serve

from engines.base import prepare
from engines.bridge import from_blocking, read_async
from engines.catalog import Catalog
from engines.checkup import check_engine
from engines.cluster.batches import in_batches
from engines.cluster.options import ReplicaSetup
from engines.cluster.orders import HEARTBEAT_SECONDS, Order, ReplicaReport
from engines.entry import CatalogEntry
from engines.errors import EngineError, GenerationError
from engines.machine import switch_threads_often, total_memory
from engines.pool import DEFAULT_BUDGET_SHARE, Lease, ModelPool
from engines.protocol import Engine
from engines.text_side import TextSide

log = logging.getLogger(__name__)
_LOAD_POLL_SECONDS = 0.05
# A message costs both ends far more than a delta does, so the more streams there are, the longer each one gathers.
_GATHER_SECONDS_PER_STREAM = 0.03
_LONGEST_GATHER_SECONDS = 0.25


class Replica:
    def __init__(self, setup: ReplicaSetup, threads: int, gpus: float) -> None:
        os.environ["TERRARIUM_THREADS"] = str(threads)
        switch_threads_often()
        logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")  # Ray passes it on to the front's output
        if setup.log_filter:
            for handler in logging.getLogger().handlers:
                handler.addFilter(setup.log_filter)
        options = setup.load_options
        if options.device == "auto" and not gpus:  # it may still see GPUs that Ray has given to others
            options = replace(options, device="cpu")
        budget = setup.memory_budget or int(total_memory() * DEFAULT_BUDGET_SHARE * _share_of_node(threads, gpus))
        self._pool = ModelPool(Catalog(), options, memory_budget=budget, loader=setup.loader)
        self._entries: dict[str, CatalogEntry] = {}
        self._id = serve.get_replica_context().replica_id.unique_id
        self._requests = self._in_progress = 0
        if setup.first:
            self._lease(setup.first).release()

    async def carry_out(self, order: Order) -> AsyncGenerator[list[Any], None]:
        """Yields lists of results. A failure is the last result, since Ray would wrap and log a raised one."""
        self._requests += order.work != "load"
        self._in_progress += 1
        try:
            async with aclosing(in_batches(self._results(order), self._gather_seconds, HEARTBEAT_SECONDS)) as batches:
                async for batch in batches:
                    yield batch
        finally:
            self._in_progress -= 1

    async def report(self) -> ReplicaReport:
        statuses = {model_id: self._pool.status(model_id) for model_id in self._entries}
        models = {model_id: status for model_id, status in statuses.items() if status.state != "unloaded"}
        memory = psutil.Process().memory_info().rss
        return ReplicaReport(self._id, os.getpid(), memory, self._pool.memory_budget, self._requests, models)

    async def record_routing_stats(self) -> dict[str, Any]:
        """Serve asks for this, and passes it on to the router."""
        return {"models": sorted(self._pool.loaded())}

    def _gather_seconds(self) -> float:
        return min(_LONGEST_GATHER_SECONDS, _GATHER_SECONDS_PER_STREAM * self._in_progress)

    def _lease(self, entry: CatalogEntry) -> Lease:
        if self._entries.get(entry.id) != entry:
            self._entries[entry.id] = entry
            self._pool.catalog = Catalog(self._entries.values())
        return self._pool.lease(entry.id)

    async def _results(self, order: Order) -> AsyncGenerator[Any, None]:
        try:
            with self._lease(order.entry) as lease:
                told = None
                while not lease.ready():
                    if order.work == "load" and lease.progress != told:
                        yield (told := lease.progress)
                    await asyncio.sleep(_LOAD_POLL_SECONDS)
                results = await asyncio.to_thread(_WORK[order.work], lease.engine(), *order.arguments)
                async with aclosing(results):
                    async for result in results:
                        yield result
        except EngineError as error:
            yield error
        except Exception as error:
            log.exception("An order failed")
            yield GenerationError(f"The replica failed ({type(error).__name__}). The server's log has the details.")


async def _load(engine: Engine) -> AsyncGenerator[Any, None]:
    yield cast(TextSide, engine).text_parts()


#: Each takes the engine and the order's arguments. The call itself may take a while, as compiling a schema does.
_WORK: dict[str, Callable[..., AsyncGenerator[Any, None]]] = {
    "load": _load,
    "run": lambda engine, request: read_async(prepare(engine, request)),
    "check": lambda *subject: read_async(from_blocking(partial(check_engine, *subject))),
}


def _share_of_node(threads: int, gpus: float) -> float:
    """So that the replicas that fit on one machine do not claim its memory several times over."""
    here = ray.get_runtime_context().get_node_id()
    resources = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == here)
    return min(1.0, max(threads / resources.get("CPU", threads), gpus / resources.get("GPU", 1)))
