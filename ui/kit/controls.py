"""Puts Gradio's own controls in the hands of a view's script. `static/controls.js` is the other half.

No value passes through the server, so a slow answer cannot undo what was typed since, and the controls work offline.
"""

import json
from collections.abc import Mapping

import gradio as gr
from gradio.components import Component

from ui.kit.assets import imported

_MODULE = "kit/static/controls.js"


def bind(view: gr.HTML, controls: Mapping[str, Component]) -> None:
    for name, control in controls.items():
        tell = f"async (value) => (await {imported(_MODULE)}).heard('{view.elem_id}', '{name}', value)"
        control.input(None, control, js=tell, trigger_mode="multiple")  # type: ignore[attr-defined]
    take = f"async () => (await {imported(_MODULE)}).takeUpdates('{view.elem_id}', {json.dumps(list(controls))})"
    view.apply(None, None, list(controls.values()), js=take, trigger_mode="multiple")
