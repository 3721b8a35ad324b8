"""What the page's event listeners share."""

from typing import Any

import gradio as gr

from hosting.admission import Visitor
from hosting.slots import Ticket

#: No spinner over the outputs, since we draw our own progress, and no entry in Gradio's API page.
BACKGROUND: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}


def sender(visitor: gr.Request) -> Visitor:
    return visitor.request.scope[Visitor.SCOPE_KEY]  # type: ignore[union-attr]


def admit(visitor: gr.Request, count: int = 1) -> list[Ticket]:
    """A ticket for each of `count` models, or a `BusyError` to show. Call it last, since a ticket must be left."""
    return sender(visitor).admit(count)


def payload(event: gr.EventData) -> dict[str, Any]:
    """What a script passed to `trigger`. Its `id` is a number or None, and so is safe to send back.

    Gradio would take an echoed object that is shaped like its `FileData` for a file to serve.
    """
    data = event._data if isinstance(event._data, dict) else {}
    return {**data, "id": data["id"] if isinstance(data.get("id"), int) else None}
