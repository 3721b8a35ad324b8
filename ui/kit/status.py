"""Progress and errors as HTML, the same on a model's card and in a reply."""

from html import escape

from engines import Progress, format_bytes
from hosting.slots import InLine

_STAGES = {
    "waiting": "Getting the model ready",
    "downloading": "Downloading",
    "loading": "Loading the model",
    "compiling": "Compiling",
}


def progress_html(progress: Progress) -> str:
    if isinstance(progress, InLine):
        position = "next" if progress.position == 1 else f"number {progress.position:,}"
        return working_html(f"Waiting for a turn: you are {position} in line")
    label = f"{_STAGES[progress.stage]} {progress.detail}".strip()
    if not progress.total:
        return working_html(label)
    amount = f"{format_bytes(progress.done)} of {format_bytes(progress.total)}"
    return (
        f'<div class="loading"><span>{escape(label)}</span><span>{amount}</span>'
        f'<progress aria-label="{escape(label)}" value="{progress.done}" max="{progress.total}"></progress></div>'
    )


def working_html(label: str) -> str:
    return f'<div class="working">{escape(label)}…</div>'


def error_html(message: str) -> str:
    return f'<p class="problem" role="alert">{escape(message)}</p>'
