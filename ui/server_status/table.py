"""The tab's tables: a name with its details, a state, and measures."""

from collections.abc import Sequence
from html import escape


def table_html(subject: str, measures: Sequence[str], rows: str) -> str:
    head = "".join(f'<th scope="col">{name}</th>' for name in (subject, "State", *measures))
    return f'<table class="data ledger stacking"><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>'


def row_html(name: str, details: str, state: str, label: str, measures: Sequence[str], cells: Sequence[object]) -> str:
    """`state` chooses the mark beside `label`: unloaded, loading or loaded."""
    figures = "".join(f'<td data-label="{title}">{cell}</td>' for title, cell in zip(measures, cells, strict=True))
    return (
        f'<tr><th scope="row">{escape(name)}<small>{escape(details)}</small></th>'
        f'<td><span class="state" data-state="{state}">{label}</span></td>{figures}</tr>'
    )
