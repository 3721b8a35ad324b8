"""Follows a server from outside during the load run: its metrics, and its process's memory."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from bench.load_checks import Level, Metrics, Observations

_SAMPLE_SECONDS = 0.25
_IDLE_SECONDS = 10
_WORK = ("requests_running", "requests_waiting", "places_taken", "requests_in_line")


class Watch:
    def __init__(self, http: httpx.AsyncClient, server: psutil.Process) -> None:
        self._http, self._server = http, server

    async def metrics(self) -> Metrics:
        text = (await self._http.get("/metrics")).raise_for_status().text
        return Metrics([sample for family in text_string_to_metric_families(text) for sample in family.samples])

    async def level(self) -> Level:
        metrics = await self.metrics()
        return Level(self._server.memory_info().rss, metrics.loaded(), metrics.total("prefix_cache_bytes"))

    async def wait_until_idle(self) -> int:
        """Returns how many sequences, slots and waiting requests the server still counts."""
        deadline = time.monotonic() + _IDLE_SECONDS
        while (work := sum(map((await self.metrics()).total, _WORK))) and time.monotonic() < deadline:
            await asyncio.sleep(_SAMPLE_SECONDS)
        return work

    @asynccontextmanager
    async def sampling(self, seen: Observations) -> AsyncIterator[None]:
        """A model that leaves and is back between two samples goes uncounted."""

        async def sample() -> None:
            before: frozenset[str] = frozenset()
            while True:
                level = await self.level()
                seen.unloads.update((before - level.loaded) & set(seen.models))
                before = level.loaded
                seen.most_loaded = max(seen.most_loaded, len(level.loaded & set(seen.models)))
                await asyncio.sleep(_SAMPLE_SECONDS)

        seen.peaks.append(0)
        ended = threading.Event()
        async with asyncio.TaskGroup() as group:
            task = group.create_task(sample())
            group.create_task(asyncio.to_thread(self._poll, seen, ended))
            try:
                yield
            finally:
                task.cancel()
                ended.set()

    def _poll(self, seen: Observations, ended: threading.Event) -> None:
        """On a thread, so that the wait is the server's and not that of the clients' event loop."""
        monitor = {"X-Forwarded-For": "198.51.100.1"}
        with httpx.Client(base_url=self._http.base_url, headers=monitor, timeout=60, trust_env=False) as http:
            while not ended.is_set():
                seen.health_seconds.append(http.get("/health").elapsed.total_seconds())
                for _ in range(10):
                    seen.peaks[-1] = max(seen.peaks[-1], self._server.memory_info().rss)
                    time.sleep(_SAMPLE_SECONDS / 10)
