"""Arguments that the page's event listeners share."""

from typing import Any

#: No spinner over the outputs, since we draw our own progress, and no entry in Gradio's API page.
BACKGROUND: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}
