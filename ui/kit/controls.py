"""Puts Gradio's own controls in the hands of a view's script. `static/controls.js` is the other half.

No value passes through the server, so a slow answer cannot undo what was typed since, and the controls work offline.
"""

import json
from collections.abc import Mapping

import gradio as gr
from gradio.components import Component

from ui.kit.assets import imported

# Kept once it has loaded: even a loaded module is imported only after the clicks that wait, such as one on Send.
_MODULE = f"(window.terrariumControls ??= await {imported('kit/static/controls.js')})"


def bind(view: gr.HTML, controls: Mapping[str, Component]) -> None:
    for name, control in controls.items():
        control.interactive = True  # Gradio would disable one that is no listener's input
        if isinstance(control, gr.Textbox | gr.Slider):  # the script hears these itself: Gradio's event can be late
            control.elem_id = f"{view.elem_id}--{name}"
            continue
        tell = f"async (value) => {_MODULE}.heard('{view.elem_id}', '{name}', value)"
        control.input(None, control, js=tell, trigger_mode="multiple")  # type: ignore[attr-defined]
    take = f"async () => {_MODULE}.takeUpdates('{view.elem_id}', {json.dumps(list(controls))})"
    view.apply(None, None, list(controls.values()), js=take, trigger_mode="multiple")
