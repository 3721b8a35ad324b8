"""Style sheets, scripts and images, and the components that scripts draw."""

import json
from collections.abc import Awaitable, Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import gradio as gr

STATIC = Path(__file__).parent.with_name("static")

ServerFunction = Callable[..., Awaitable[Any]]


def read_assets(*names: str | Path) -> str:
    """Files in `static/` by name, or others by absolute path, joined."""
    return "\n".join((STATIC / name).read_text(encoding="utf-8") for name in names)


def scripted_view(
    template: str, script: str, *, calls: Sequence[ServerFunction] = (), given: object = None, **props: Any
) -> gr.HTML:
    """`script` can read `GIVEN`, and await each of `calls` as `server.NAME(data)`."""
    return gr.HTML(
        html_template=template,
        # Not a prop: Gradio wipes a component's props when a handler skips it.
        js_on_load=f"const GIVEN = {json.dumps(given)};\n{script}",
        server_functions=[_as_function(call) for call in calls],
        apply_default_css=False,
        **props,
    )


def _as_function(method: ServerFunction) -> ServerFunction:
    """Gradio marks a server function with an attribute, which a bound method cannot take."""

    @wraps(method)
    async def call(*arguments: Any) -> Any:
        return await method(*arguments)

    return call
