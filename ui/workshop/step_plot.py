"""Bits per byte against step. Points and labels are HTML, which keeps its size as the SVG stretches."""

import math
from collections.abc import Sequence

_INTERVALS = 4  # on an axis, at most about


def plot_html(points: Sequence[tuple[int, float]], steps: Sequence[int]) -> str:
    """`points` are those measured so far. The axis spans all `steps`, so that it holds still as they arrive."""
    if not points:
        return ""
    scores = [score for _, score in points]
    across, up = _ticks(min(steps), max(steps), finest=1), _ticks(min(scores), max(scores), finest=0.001)
    placed = [(_percent(step, across), 100 - _percent(score, up)) for step, score in points]
    rules = "".join(f"M0 {_percent(tick, up):.2f}H100" for tick in up)
    line = " ".join(f"{x:.2f},{y:.2f}" for x, y in placed)
    dots = "".join(
        f'<i style="left: {x:.2f}%; top: {y:.2f}%" title="Step {step:,}: {score:.3f}"></i>'
        for (x, y), (step, score) in zip(placed, points, strict=True)
    )
    labels = [f'<span class="y" style="bottom: {_percent(tick, up):.2f}%">{tick:g}</span>' for tick in up]
    labels += [f'<span class="x" style="left: {_percent(tick, across):.2f}%">{_short(tick)}</span>' for tick in across]
    summary = f"From {points[0][1]:.3f} at step {points[0][0]:,} to {points[-1][1]:.3f} at step {points[-1][0]:,}"
    return (
        f"<h3>Bits per byte by step</h3>"
        f'<div class="axes caption" role="img" aria-label="Bits per byte by step. {summary}">'
        f'<svg class="line-plot" viewBox="0 0 100 100" preserveAspectRatio="none">'
        f'<path d="{rules}"/><polyline points="{line}"/></svg>'
        f"{dots}{''.join(labels)}</div>"
    )


def _ticks(low: float, high: float, *, finest: float) -> list[float]:
    """At least two round numbers, which enclose the range."""
    rough = max((high - low) / _INTERVALS, finest)
    power = 10 ** math.floor(math.log10(rough))
    gap = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    first = math.floor(low / gap)
    return [round(index * gap, 6) for index in range(first, max(math.ceil(high / gap), first + 1) + 1)]


def _percent(value: float, ticks: Sequence[float]) -> float:
    return 100 * (value - ticks[0]) / (ticks[-1] - ticks[0])


def _short(step: float) -> str:
    return f"{step // 1000:,.0f}k" if step and step % 1000 == 0 else f"{step:,.0f}"
