"""GET /metrics, in Prometheus's text format."""

from collections.abc import Iterator
from itertools import accumulate

from fastapi import Response
from prometheus_client import CollectorRegistry, Counter, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector
from starlette.types import Scope

from engines import Activity, ModelPool
from hosting.counters import FIRST_TOKEN_BOUNDS, Counters, Totals

_TOKEN_KINDS = {
    "generated": "Tokens written in replies.",
    "prompt": "Prompt tokens of finished replies.",
    "cached": "Prompt tokens of finished replies whose state was reused.",
    "scored": "Tokens scored without a reply.",
}
_IDLE = Activity(0, 0, 0)


class Metrics(Collector):
    """Labels come from the catalog and the route table, never from a request, so their number is bounded."""

    def __init__(self, pool: ModelPool, counters: Counters) -> None:
        self._pool, self._counters = pool, counters
        self._registry = registry = CollectorRegistry()
        self._responses = Counter("terrarium_http_responses", "API responses.", ("route", "status"), registry=registry)
        registry.register(self)
        ProcessCollector(registry=registry)

    def count_response(self, scope: Scope, status: int) -> None:
        self._responses.labels(getattr(scope.get("route"), "name", "none"), status).inc()

    def metrics(self) -> Response:
        """Counters and gauges for Prometheus."""
        return Response(generate_latest(self._registry), media_type="text/plain; version=0.0.4")

    def collect(self) -> Iterator[Metric]:
        counted = self._counters.totals()
        totals = {entry.id: counted.get(entry.id, Totals()) for entry in self._pool.catalog}
        yield from _work(totals)
        yield _first_token_times(totals)
        yield from self._load()
        yield from _admission(self._counters)
        yield CounterMetricFamily("terrarium_decode_requests", "Lists of ids decoded.", self._counters.decode_requests)
        yield GaugeMetricFamily("terrarium_memory_budget_bytes", "Memory for models.", self._pool.memory_budget)
        yield GaugeMetricFamily("terrarium_uptime_seconds", "Time since the start.", self._counters.uptime)

    def _load(self) -> Iterator[Metric]:
        gauges = [
            GaugeMetricFamily(f"terrarium_{name}", meaning, labels=["model"])
            for name, meaning in (
                ("model_loaded", "1 if the model is in memory."),
                ("model_stuck", "1 if the model hung, and has not been tried again."),
                ("model_memory_bytes", "The model's share of the memory budget."),
                ("prefix_cache_bytes", "State kept for prefix reuse."),
                ("running_state_bytes", "State set aside for the sequences in the batch."),
                ("requests_running", "Sequences in the batch."),
                ("requests_waiting", "Sequences that wait to join the batch."),
            )
        ]
        for entry in self._pool.catalog:
            status = self._pool.status(entry.id)
            now = status.activity or _IDLE
            memory = (status.reserved_bytes, now.cache_bytes, now.state_bytes)
            values = (status.state == "loaded", status.state == "stuck", *memory, now.running, now.waiting)
            for gauge, value in zip(gauges, values, strict=True):
                gauge.add_metric([entry.id], value)
        yield from gauges


def _admission(counters: Counters) -> Iterator[Metric]:
    yield GaugeMetricFamily("terrarium_places", "Replies and scorings that may run at once.", counters.slots)
    yield GaugeMetricFamily("terrarium_places_taken", "Slots in use.", counters.slots_taken)
    yield GaugeMetricFamily("terrarium_requests_in_line", "Requests that wait for a slot.", counters.queued)
    yield SummaryMetricFamily(
        "terrarium_line_seconds", "Time in the queue before each slot.", counters.admissions, counters.waited_seconds
    )
    refusals = CounterMetricFamily("terrarium_refusals", "Requests turned away at a limit.", labels=["reason"])
    for reason, count in counters.refusals.items():
        refusals.add_metric([reason], count)
    yield refusals


def _work(totals: dict[str, Totals]) -> Iterator[Metric]:
    requests = CounterMetricFamily(
        "terrarium_requests", "Replies and scorings that ended.", labels=["model", "outcome"]
    )
    for model_id, model in totals.items():
        for outcome in ("finished", "cancelled", "failed"):
            requests.add_metric([model_id, outcome], model.outcomes[outcome])
    yield requests
    for kind, meaning in _TOKEN_KINDS.items():
        tokens = CounterMetricFamily(f"terrarium_{kind}_tokens", meaning, labels=["model"])
        for model_id, model in totals.items():
            tokens.add_metric([model_id], getattr(model, f"{kind}_tokens"))
        yield tokens


def _first_token_times(totals: dict[str, Totals]) -> Metric:
    times = HistogramMetricFamily("terrarium_first_token_seconds", "Waiting and prefill included.", labels=["model"])
    for model_id, model in totals.items():
        buckets = zip([*map(str, FIRST_TOKEN_BOUNDS), "+Inf"], accumulate(model.first_token_counts), strict=True)
        times.add_metric([model_id], list(buckets), model.first_token_seconds)
    return times
