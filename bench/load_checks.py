"""What the load run saw, and what must hold of it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from prometheus_client.samples import Sample

from bench.load_clients import Result
from bench.report import machine, print_table
from engines import format_bytes

MEMORY_TOLERANCE = 0.1
MOST_EXTRA_BYTES, MOST_HEALTH_SECONDS = 500_000_000, 0.5
FAIR_SHARE = 0.75  # of its own requests, that each model must serve
_SERVED = ("answered", "left")
_CLEAN_ENDINGS = {"200", "429", "503", "left", "closed", "stuck"}


@dataclass
class Metrics:
    samples: Sequence[Sample] = ()

    def named(self, name: str) -> list[Sample]:
        """A metric that has been renamed must not read as zero."""
        if not (found := [sample for sample in self.samples if sample.name == f"terrarium_{name}"]):
            raise LookupError(f"/metrics has no terrarium_{name}")
        return found

    def total(self, name: str, **labels: str) -> int:
        return int(sum(sample.value for sample in self.named(name) if labels.items() <= sample.labels.items()))

    def loaded(self) -> frozenset[str]:
        return frozenset(sample.labels["model"] for sample in self.named("model_loaded") if sample.value)


class Level(NamedTuple):
    resident: int  # bytes
    loaded: frozenset[str]
    cache_bytes: int


@dataclass
class Observations:
    models: Sequence[str]
    requests: int
    budget: int
    results: list[Result] = field(default_factory=list)
    settling: list[Result] = field(default_factory=list)  # of the requests before each level
    levels: list[Level] = field(default_factory=list)  # early, and at the end
    peaks: list[int] = field(default_factory=list)  # resident bytes under load, before each level
    unloads: Counter[str] = field(default_factory=Counter)
    most_loaded: int = 0
    left_running: int = 0
    metrics: Metrics = field(default_factory=Metrics)  # at the end
    seconds: float = 0
    heavy: Counter[tuple[str, str]] = field(default_factory=Counter)  # (kind, how it ended)
    health_seconds: list[float] = field(default_factory=list)

    def count(self, *outcomes: str, model: str | None = None) -> int:
        return sum(result.outcome in outcomes and model in (None, result.model) for result in self.results)


class Check(NamedTuple):
    name: str
    found: str
    passed: bool


def checks(seen: Observations) -> list[Check]:
    served, refused, left = seen.count(*_SERVED), seen.count("refused"), seen.count("left")
    wrong = sum(result.outcome == "wrong text" for result in (*seen.results, *seen.settling))
    errors = seen.metrics.total("http_responses_total", status="500")
    errors += sum(seen.metrics.total("requests_total", outcome="failed", model=model) for model in seen.models)
    endings, slowest = {ending for _, ending in seen.heavy}, max(seen.health_seconds)
    extra = max(seen.peaks) - seen.levels[0].resident
    cancelled = seen.metrics.total("requests_total", outcome="cancelled")
    asked = Counter(result.model for result in seen.results)
    least = min(seen.count(*_SERVED, model=model) / max(1, asked[model]) for model in seen.models)
    early, late = seen.levels
    change = late.resident / early.resident - 1
    alike = early.loaded == late.loaded and all(result.outcome == "answered" for result in seen.settling)
    memory = f"{early.resident / 1e6:,.0f} MB, then {late.resident / 1e6:,.0f} MB ({change:+.1%})"
    return [
        Check(
            "answered or cleanly refused",
            f"{served:,} + {refused:,} of {seen.requests:,}",
            served + refused == seen.requests,
        ),
        Check("nobody gets another's text", f"{wrong} differ from their reference", not wrong),
        Check("no 500 and no failed reply", f"{errors} counted by the server", not errors),
        Check(
            "clients left in mid-reply", f"{left:,} left; the server cancelled {cancelled:,}", 0 < left <= 2 * cancelled
        ),
        Check(
            "the budget forced unloading",
            f"{seen.unloads.total():,} unloads seen; at most {seen.most_loaded} models loaded",
            seen.unloads.total() > 0 and seen.most_loaded < len(seen.models),
        ),
        Check("every model has a fair share", f"each served {least:.0%} of its requests or more", least >= FAIR_SHARE),
        Check(
            "memory is level",
            memory if alike else f"{memory}, in unlike states",
            alike and abs(change) <= MEMORY_TOLERANCE,
        ),
        Check("no sequence is left running", f"{seen.left_running} left", not seen.left_running),
        Check("heavy requests end cleanly", ", ".join(sorted(endings)), {"200", "stuck"} <= endings <= _CLEAN_ENDINGS),
        Check("memory stays near its quiet level", f"{extra / 1e6:,.0f} MB more at most", extra <= MOST_EXTRA_BYTES),
        Check(
            "/health answers at once",
            f"{slowest:.2f} s at most, of {len(seen.health_seconds):,} calls",
            slowest <= MOST_HEALTH_SECONDS,
        ),
    ]


def print_report(seen: Observations) -> None:
    print(f"{machine()}. {seen.seconds:.0f} s, under a budget of {format_bytes(seen.budget)}.\n")
    print_table(
        ("check", "found", "met"), ((name, found, "yes" if met else "**no**") for name, found, met in checks(seen))
    )
    print()
    print_table(
        ("model", "answered", "left", "refused", "unloads", "median", "longest"),
        (_model_row(seen, model) for model in seen.models),
    )
    print()
    print_table(("heavy request", "ended as", "times"), ((*key, str(n)) for key, n in sorted(seen.heavy.items())))
    for moment, level, peak in zip(("Early", "At the end"), seen.levels, seen.peaks, strict=True):
        print(
            f"\n{moment}: {level.resident / 1e6:.0f} MB at rest with {' and '.join(sorted(level.loaded))}, "
            f"{format_bytes(level.cache_bytes)} of it prefixes, after a peak of {peak / 1e6:.0f} MB."
        )
    unusual = Counter((result.outcome, result.detail) for result in (*seen.results, *seen.settling) if result.detail)
    for (outcome, detail), count in unusual.most_common(10):
        print(f"\n{count} × {outcome}: {detail}")


def _model_row(seen: Observations, model: str) -> list[str]:
    counts = [*(seen.count(outcome, model=model) for outcome in (*_SERVED, "refused")), seen.unloads[model]]
    times = sorted(
        result.seconds for result in seen.results if result.model == model and result.outcome in _SERVED
    ) or [0]
    return [model, *map(str, counts), f"{times[len(times) // 2]:.1f} s", f"{times[-1]:.1f} s"]
