"""A bar chart of our speed beside the peers', as SVG that reads on a light or a dark page."""

from collections.abc import Sequence
from html import escape

from bench.measures import Measure

_LABELS, _BARS, _WIDTH, _ROW = 170, 300, 760, 52


def chart(measures: Sequence[Measure]) -> str:
    """Bars are to scale within each pair."""
    shapes = []
    for index, measure in enumerate(measures):
        top, longest = 12 + index * _ROW, max(measure.ours, measure.reference)
        shapes.append(f'<text x="{_LABELS - 12}" y="{top + 24}" text-anchor="end">{escape(measure.name)}</text>')
        ours = measure.ours, "#3d9960", f"Terrarium, {measure.ratio:.1f} times"
        for y, (rate, colour, who) in ((top, ours), (top + 20, (measure.reference, "#9aa5a0", measure.reference_name))):
            width = round(_BARS * rate / longest)
            shapes.append(f'<rect x="{_LABELS}" y="{y}" width="{width}" height="17" rx="3" fill="{colour}"/>')
            shapes.append(f'<text x="{_LABELS + width + 8}" y="{y + 13}">{rate:,.0f} · {escape(who)}</text>')
    size = f'width="{_WIDTH}" height="{12 + len(measures) * _ROW}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#768079">'
    return "\n".join([opening, "<title>Tokens a second</title>", *shapes, "</svg>", ""])
