"""A measure: our figure beside a reference taken in the same run, and the ratio that is aimed for."""

from collections.abc import Callable, Mapping, Sequence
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

    @property
    def is_met(self) -> bool:
        return self.target is None or (self.ratio <= self.target if self.at_most else self.ratio >= self.target)

    def cells(self) -> list[str]:
        ours, reference = (f"{x:,.0f}" if x >= 20 else f"{x:.3g}" for x in (self.ours, self.reference))
        cells = [self.name, f"{ours} {self.unit}", f"{reference} ({self.reference_name})", f"{self.ratio:.2f}"]
        if self.target is None:
            return [*cells, "", ""]
        return [*cells, f"{'≤' if self.at_most else '≥'} {self.target:g}", "yes" if self.is_met else "**no**"]


def middle_run(runs: Sequence[Measure]) -> Measure:
    return sorted(runs, key=lambda measure: measure.ratio)[len(runs) // 2]


def range_cells(runs: Sequence[Measure]) -> list[str]:
    """One measure over several runs: the figures of the middle one, and the range of the ratios."""
    *figures, _, target, verdict = middle_run(runs).cells()
    ratios, met = [measure.ratio for measure in runs], sum(measure.is_met for measure in runs)
    verdict = f"in {met} of {len(runs)}" if 0 < met < len(runs) else verdict
    return [*figures, f"{min(ratios):.2f}–{max(ratios):.2f}", target, verdict]


def in_turns(rounds: int, takers: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """Medians. A machine's speed drifts, so the figures that will be compared are taken alternately."""
    taken = [{name: take() for name, take in takers.items()} for _ in range(rounds)]
    return {name: median(figures[name] for figures in taken) for name in takers}
