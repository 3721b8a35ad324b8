"""The frame that holds the tabs."""

import gradio as gr

from engines import ModelPool
from hosting.limits import Limits
from ui.assets import read_assets
from ui.chat import ChatTab


def build_page(pool: ModelPool, limits: Limits) -> gr.Blocks:
    with gr.Blocks(title="Terrarium", analytics_enabled=False, fill_width=True) as page:
        gr.HTML(
            f'<header class="masthead">{read_assets("logo.svg")}<h1>Terrarium</h1>'
            "<p>Small language models, up close</p></header>",
            apply_default_css=False,
            js_on_load=None,
        )
        ChatTab(page, pool, limits)
    # By default each handler serves one visitor at a time. The engine batches them instead.
    return page.queue(default_concurrency_limit=None)
