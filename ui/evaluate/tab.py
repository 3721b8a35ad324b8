"""The tab's layout: settings beside a card that shows one of two desks."""

import gradio as gr

from engines import ModelPool
from hosting.settings import Settings
from ui.evaluate.controls import evaluate_panel
from ui.evaluate.prompt_desk import PromptDesk
from ui.evaluate.score_desk import ScoreDesk
from ui.kit.channel import Channel
from ui.kit.desk import desks_view


def evaluate_tab(channel: Channel, pool: ModelPool, settings: Settings) -> None:
    modes = [desk(channel, pool, settings.limits).mode for desk in (ScoreDesk, PromptDesk)]
    desks = desks_view("evaluate", modes, settings.limits, render=False)
    with gr.Row(elem_id="evaluate-tab", elem_classes="workbench"):
        evaluate_panel(pool.catalog, desks)
        desks.render()
