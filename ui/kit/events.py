"""What the page's event listeners share."""

from typing import Any

import gradio as gr
from gradio.blocks import Block
from gradio.events import Dependency

from hosting.admission import Visitor

#: No spinner over the outputs, since we draw our own progress, and no entry in Gradio's API page.
BACKGROUND: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}


class Payload(gr.EventData):
    """What a script passed to `trigger`. Its `id` is a number or None, and so is safe to send back.

    Gradio would take an echoed object that is shaped like its `FileData` for a file to serve.
    """

    def __init__(self, target: Block | None, data: object) -> None:
        self.fields: dict[str, Any] = data if isinstance(data, dict) else {}
        self.id = self.fields["id"] if isinstance(self.fields.get("id"), int) else None
        super().__init__(target, self.fields)


def sender(visitor: gr.Request) -> Visitor:
    return visitor.request.scope[Visitor.SCOPE_KEY]  # type: ignore[union-attr]


def report_failure(event: Dependency, view: gr.HTML) -> None:
    """Tell the view's script, which listens for `lost`, when a request ends without an answer."""
    root = f"document.querySelector('#{view.elem_id} .html-container > * > *')"
    event.failure(None, js=f"() => {root}?.dispatchEvent(new Event('lost', {{ bubbles: true }}))")
