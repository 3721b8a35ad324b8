"""A measure: our figure beside a reference taken in the same run, and the ratio that is aimed for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Measure:
    name: str
    ours: float
    reference: float
    reference_name: str
    unit: str
    target: float | None  # for ours ÷ reference
    at_most: bool = False

    @property
    def ratio(self) -> float:
        return self.ours / self.reference

    def cells(self) -> list[str]:
        ours, reference = (f"{x:,.0f}" if x >= 20 else f"{x:.3g}" for x in (self.ours, self.reference))
        cells = [self.name, f"{ours} {self.unit}", f"{reference} ({self.reference_name})", f"{self.ratio:.2f}"]
        if self.target is None:
            return [*cells, "", ""]
        met = self.ratio <= self.target if self.at_most else self.ratio >= self.target
        return [*cells, f"{'≤' if self.at_most else '≥'} {self.target:g}", "yes" if met else "**no**"]


def in_turns(rounds: int, takers: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """Medians. A machine's speed drifts, so the figures that will be compared are taken alternately."""
    taken = [{name: take() for name, take in takers.items()} for _ in range(rounds)]
    return {name: median(figures[name] for figures in taken) for name in takers}
