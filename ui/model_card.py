"""The short description under a model's name."""

from html import escape

from engines import CatalogEntry, ModelInfo
from ui.status import error_html

_BASE_MODEL = "A base model continues your text. It was not trained to follow instructions."


def card_html(entry: CatalogEntry, info: ModelInfo | None, status: str = "") -> str:
    """`info` is known once the model has loaded. `status` is HTML: the progress of a load, or why it failed."""
    parts = [f"<p>{escape(entry.description)}</p>"] if entry.description else []
    if info:
        facts = {
            "Parameters": _parameters(info.parameters),
            "Architecture": info.architecture,
            "Context": f"{info.context_length:,} tokens",
            "Type": "Chat model" if info.kind == "chat" else "Base model",
            "Device": f"{info.device.upper()}, {info.backend}",
            "Precision": info.precision,
        }
        rows = "".join(f"<div><dt>{name}</dt><dd>{escape(value)}</dd></div>" for name, value in facts.items())
        notes = [_BASE_MODEL, *info.notes] if info.kind == "base" else info.notes
        parts += [f"<dl>{rows}</dl>", *(f'<p class="note">{escape(note)}</p>' for note in notes)]
    kind = info.kind if info else "unknown"
    return f'<section class="model-card" data-kind="{kind}" aria-label="Model card">{"".join(parts)}{status}</section>'


def gone_html(model_id: str) -> str:
    """The card of a model that has left the catalog since the page listed it."""
    problem = f"{model_id} is no longer here: its checkpoint was removed. Reload the page to see the models that are."
    return card_html(CatalogEntry(model_id, model_id, ""), None, error_html(problem))


def _parameters(count: int) -> str:
    for suffix, unit in (("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if count >= unit * 0.9995:  # what would round to 1000M is 1B
            return f"{count / unit:.3g}{suffix}"
    return str(count)
