"""The tab's layout: a card that shows one of its desks."""

from typing import Any

import gradio as gr

from engines import ModelPool
from hosting.settings import Settings
from ui.evaluate.desk import mode_switch
from ui.kit.events import BACKGROUND
from ui.kit.links import read_link
from ui.kit.model_lists import update_lists_after
from ui.workshop.add_panel import AddPanel
from ui.workshop.assets import STATIC
from ui.workshop.checkup_desk import CheckupDesk
from ui.workshop.run_desk import RunDesk


class WorkshopTab:
    """Build it after every tab that has a list of models."""

    def __init__(self, page: gr.Blocks, pool: ModelPool, settings: Settings) -> None:
        self._pool = pool
        modes = {CheckupDesk.mode: "Checkup", RunDesk.mode: "Training run"}
        if settings.private:
            modes[AddPanel.mode] = "Add a model"
        with gr.Column(elem_id="workshop-tab", elem_classes=["desks", "card"]):
            mode_switch("workshop", modes, STATIC / "workshop.css")
            self._checkup = CheckupDesk(pool, settings.limits).component
            self._run = RunDesk(pool, settings.limits).component
            if settings.private:  # not merely hidden: anyone who reaches the server can call any handler
                update_lists_after(AddPanel(pool, settings.limits).submitted, page, pool.catalog)
        page.load(self._follow_link, None, [self._checkup, self._run], **BACKGROUND)

    async def _follow_link(self, request: gr.Request) -> Any:
        """A run's own id opens its plot, and any other model its checkup."""
        link = read_link(request, self._pool.catalog)
        if not link.asks_of("workshop"):
            return gr.skip()
        if not link.models:
            return {self._checkup: {"linked": link.prompt}}
        run = self._pool.catalog[link.models[0]].run
        if run and request.request and run in request.request.query_params.getlist("model"):
            return {self._run: {"linked": link.prompt, "fields": {"run": run}}}
        return {self._checkup: {"linked": link.prompt, "fields": {"model": link.models[0]}}}
