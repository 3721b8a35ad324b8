"""The frame that holds the tabs."""

import sys
from html import escape
from typing import Any

import gradio as gr

from engines import ModelPool
from hosting.public_address import PublicAddress
from hosting.settings import Settings
from ui.chat import ChatTab
from ui.compare import CompareTab
from ui.evaluate import EvaluateTab
from ui.kit.events import BACKGROUND
from ui.kit.links import TABS, read_link
from ui.masthead import masthead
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


def build_page(pool: ModelPool, settings: Settings, address: PublicAddress | None = None) -> gr.Blocks:
    with gr.Blocks(title="Terrarium", analytics_enabled=False, fill_width=True) as page:
        masthead(settings, address or PublicAddress())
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
    # On ZeroGPU, a queue with no `max_size` would hold a single event.
    return page.queue(default_concurrency_limit=None, max_size=sys.maxsize)
