"""Tokens per second over the last minutes, as an SVG plot with HTML labels, which keep their size as it stretches."""

from collections.abc import Sequence
from itertools import count

SMOOTHING_SECONDS = 3


def plot_html(tokens_by_second: Sequence[int]) -> str:
    """The seconds come oldest first."""
    ends = range(SMOOTHING_SECONDS, len(tokens_by_second) + 1)
    rates = [sum(tokens_by_second[end - SMOOTHING_SECONDS : end]) / SMOOTHING_SECONDS for end in ends]
    peak, minutes = max(rates), len(tokens_by_second) // 60
    top = next(mark for power in count(1) for step in (1, 2, 4, 6, 8) if (mark := step * 10**power) >= peak)
    line = " ".join(f"{index},{100 - 100 * rate / top:.1f}" for index, rate in enumerate(rates))
    last = len(rates) - 1
    summary = f"Peak {peak:,.1f}" if peak else f"Nothing generated in the last {minutes} minutes"
    labels = [f'<span class="y" style="bottom: {share}%">{top * share // 100:,}</span>' for share in (0, 50, 100)]
    labels += [
        f'<span class="x" style="left: {100 - 100 * ago / minutes:.1f}%">{f"{ago} min ago" if ago else "now"}</span>'
        for ago in range(minutes + 1)
    ]
    return f"""
        <header class="spread wrapping"><h2>Tokens per second</h2><p class="caption">{summary}</p></header>
        <div class="axes caption">
          <svg class="line-plot" viewBox="0 0 {last} 100" preserveAspectRatio="none"
            role="img" aria-label="Tokens per second. {summary}">
            <path d="M0 0H{last}M0 50H{last}M0 100H{last}"/>
            <polygon points="0,100 {line} {last},100"/><polyline points="{line}"/>
          </svg>
          {"".join(labels)}
        </div>"""
