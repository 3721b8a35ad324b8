"""The short description under a model's name."""

from collections.abc import Sequence
from html import escape

from engines import CatalogEntry, ModelInfo, Origin

_BASE_MODEL = "A base model continues your text. It was not trained to follow instructions."
_REMOTE = "This model runs on another server. What you write to it is sent there."


def card_html(entry: CatalogEntry, info: ModelInfo | None, status: str = "") -> str:
    """`info` is known once the model has loaded. `status` is HTML: the progress of a load, or why it failed."""
    parts = [f"<p>{escape(entry.description)}</p>"] if entry.description else []
    notes = [_REMOTE] if entry.remote else []
    if info:
        rows = "".join(f"<div><dt>{name}</dt><dd>{escape(value)}</dd></div>" for name, value in _facts(info).items())
        parts.append(f"<dl>{rows}</dl>")
        notes += [_BASE_MODEL, *info.notes] if info.kind == "base" else info.notes
    doubts = info.doubts if info else ()
    parts += [f'<p class="note doubt" role="status">{escape(doubt)}</p>' for doubt in doubts]
    parts += [f'<p class="note">{escape(note)}</p>' for note in notes if note not in doubts]
    if info and info.origins:
        parts.append(
            f'<details class="loaded"><summary>What was loaded</summary>{origins_html(info.origins)}</details>'
        )
    traits = f'data-kind="{info.kind if info else "unknown"}" aria-label="Model card"'
    return f'<section class="model-card stack" {traits}>{"".join(parts)}{status}</section>'


def origins_html(origins: Sequence[Origin]) -> str:
    rows = []
    for origin in origins:
        mark = ' <span class="inferred tag" title="No file states this">inferred</span>' * origin.inferred
        source = origin.source and f"<small>from {escape(origin.source.replace('`', ''))}</small>"
        rows.append(f"<li><small>{origin.part}</small><span>{escape(origin.value)}{mark}{source}</span></li>")
    return f'<ul class="origins">{"".join(rows)}</ul>'


def _facts(info: ModelInfo) -> dict[str, str]:
    """Without those that a remote model's server does not tell."""
    facts = {
        "Parameters": _parameters(info.parameters) if info.parameters else "",
        "Architecture": info.architecture,
        "Context": f"{info.context_length:,} tokens" if info.context_length else "",
        "Type": "Chat model" if info.kind == "chat" else "Base model",
        **({"Server": info.backend} if info.remote else {"Device": f"{info.device.upper()}, {info.backend}"}),
        "Precision": info.precision,
        "Code": "Compiled" if info.compiled else "Not compiled" if "sliding_window" in info.capabilities else "",
    }
    return {name: value for name, value in facts.items() if value}


def _parameters(count: int) -> str:
    for suffix, unit in (("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if count >= unit * 0.9995:  # what would round to 1000M is 1B
            return f"{count / unit:.3g}{suffix}"
    return str(count)
