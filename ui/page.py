"""The frame that holds the tabs."""

from html import escape
from typing import Any

import gradio as gr

from engines import ModelPool
from hosting.settings import Settings
from ui.assets import read_assets
from ui.chat import ChatTab
from ui.compare import CompareTab
from ui.evaluate import EvaluateTab
from ui.events import BACKGROUND
from ui.links import TABS, read_link
from ui.playground import PlaygroundTab
from ui.server_status import StatusTab
from ui.workshop import WorkshopTab

_BUILDERS = {
    "chat": ChatTab,
    "compare": CompareTab,
    "evaluate": EvaluateTab,
    "playground": PlaygroundTab,
    "workshop": WorkshopTab,
    "status": StatusTab,
}


def build_page(pool: ModelPool, settings: Settings) -> gr.Blocks:
    with gr.Blocks(title="Terrarium", analytics_enabled=False, fill_width=True) as page:
        gr.HTML(
            html_template=f'<header class="masthead">{read_assets("logo.svg")}<h1>Terrarium</h1>'
            "<p>Small language models, up close</p></header>",
            apply_default_css=False,
            js_on_load=read_assets("address.js"),
        )
        # The browser builds a tab's components when it is first opened, so the other tabs cost the first load little.
        with gr.Tabs(elem_id="tabs", overflow_behavior="wrap") as tabs:
            for name in TABS:
                with gr.Tab(name.title(), id=name):
                    _BUILDERS[name](page, pool, settings)

        async def follow_link(request: gr.Request) -> Any:
            link = read_link(request, pool.catalog)
            if link.problems:
                gr.Warning("<br>".join(["Part of this link was left out.", *map(escape, link.problems)]), duration=None)
            return gr.skip() if link.tab == TABS[0] else gr.Tabs(selected=link.tab)

        page.load(follow_link, None, tabs, **BACKGROUND).then(None, js="() => dispatchEvent(new Event('link-read'))")
    # By default each handler serves one visitor at a time. The engine batches them instead.
    return page.queue(default_concurrency_limit=None)
