"""The tab's layout: settings beside a card that shows one of two desks."""

from typing import Any

import gradio as gr

from engines import ModelPool, Sampling
from hosting.settings import Settings
from ui.evaluate.controls import Controls
from ui.evaluate.desk import STATIC, mode_switch
from ui.evaluate.prompt_desk import PromptDesk
from ui.evaluate.score_desk import ScoreDesk
from ui.kit.events import BACKGROUND
from ui.kit.links import read_link

_MODES = {ScoreDesk.mode: "Score my text", PromptDesk.mode: "Run a prompt set"}


class EvaluateTab:
    def __init__(self, page: gr.Blocks, pool: ModelPool, settings: Settings) -> None:
        self._pool = pool
        with gr.Row(elem_id="evaluate-tab", elem_classes="workbench"):
            with gr.Column(elem_classes="model-panel"):
                self._controls = controls = Controls(pool.catalog, settings.limits)
            with gr.Column(elem_classes=["desks", "card"]):
                mode_switch("evaluate", _MODES, STATIC / "evaluate.css")
                self._score = ScoreDesk(pool, settings.limits, controls)
                self._prompts = PromptDesk(pool, settings.limits, controls)
        outputs = [*controls.inputs, self._score.component, self._prompts.component]
        page.load(self._follow_link, None, outputs, **BACKGROUND)

    async def _follow_link(self, request: gr.Request) -> Any:
        link = read_link(request, self._pool.catalog)
        if not link.asks_of("evaluate"):
            return self._controls.listing() or gr.skip()
        # Only a prompt set has any use for sampling settings or a system prompt.
        desk = self._prompts if link.sampling != Sampling() or link.system else self._score
        return {**self._controls.showing(link), desk.component: {"linked": link.prompt}}
