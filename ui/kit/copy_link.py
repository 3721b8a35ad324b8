"""The "Copy link" button that tabs share."""

from collections.abc import Callable, Mapping
from typing import Any
from uuid import uuid4

from gradio.blocks import Block

from ui.kit.assets import read_assets, scripted_view
from ui.kit.channel import REFUSALS
from ui.kit.events import BACKGROUND, Payload
from ui.kit.links import Link


def copy_link_button(
    describe: Callable[[Mapping[Any, Any], str], Link], inputs: set[Block], *, prompt_selector: str = ""
) -> None:
    """Create it inside a layout.

    `describe` gets the values of `inputs`, and the text of the field that `prompt_selector` (CSS) finds, if any.
    """
    script = read_assets("dom.js", "copy_link.js")
    button = scripted_view('<div class="copy-link"></div>', script, prompt_selector=prompt_selector)

    async def build(values: dict[Any, Any], payload: Payload) -> dict[str, str]:
        prompt = payload.fields.get("prompt")
        answer = {"id": uuid4().hex}  # the browser only hears of a value that differs from the last
        try:
            return answer | {"query": describe(values, prompt if isinstance(prompt, str) else "").query()}
        except REFUSALS as error:
            return answer | {"refusal": str(error)}

    button.click(build, inputs, button, postprocess=False, **BACKGROUND)
