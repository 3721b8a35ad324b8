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
    times = "".join(f"<span>{ago} min ago</span>" for ago in range(minutes, 0, -1))
    return f"""
        <header class="spread wrapping"><h2>Tokens per second</h2><p class="caption">{summary}</p></header>
        <div class="plot caption">
          <div class="rates"><span>{top:,}</span><span>{top // 2:,}</span><span>0</span></div>
          <svg class="line-plot" viewBox="0 0 {last} 100" preserveAspectRatio="none"
            role="img" aria-label="Tokens per second. {summary}">
            <path d="M0 0H{last}M0 50H{last}M0 100H{last}"/>
            <polygon points="0,100 {line} {last},100"/><polyline points="{line}"/>
          </svg>
          <div class="times">{times}<span>now</span></div>
        </div>"""
