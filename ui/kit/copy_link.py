"""The "Copy link" button that tabs share."""

from collections.abc import Callable, Mapping
from typing import Any
from uuid import uuid4

import gradio as gr
from gradio.blocks import Block

from engines import EngineError
from hosting.limits import LimitError
from ui.kit.assets import read_assets
from ui.kit.events import BACKGROUND, payload
from ui.kit.links import Link


def copy_link_button(
    describe: Callable[[Mapping[Any, Any], str], Link], inputs: set[Block], *, prompt_selector: str = ""
) -> None:
    """Create it inside a layout.

    `describe` gets the values of `inputs`, and the text of the field that `prompt_selector` (CSS) finds, if any.
    """
    button = gr.HTML(
        html_template='<div class="copy-link"></div>',
        js_on_load=read_assets("dom.js", "copy_link.js"),
        apply_default_css=False,
        prompt_selector=prompt_selector,
    )

    async def build(values: dict[Any, Any], event: gr.EventData) -> dict[str, str]:
        prompt = payload(event).get("prompt")
        answer = {"id": uuid4().hex}  # the browser only hears of a value that differs from the last
        try:
            return answer | {"query": describe(values, prompt if isinstance(prompt, str) else "").query()}
        except (EngineError, LimitError) as error:
            return answer | {"refusal": str(error)}

    button.click(build, inputs, button, postprocess=False, **BACKGROUND)
