"""The frame that holds the tabs, and the calls that they share."""

import sys
from collections.abc import Callable
from functools import partial

import gradio as gr
from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response

from engines import ModelPool
from hosting.conversation import Text
from hosting.offload import offload
from hosting.public_address import PublicAddress
from hosting.settings import Settings
from ui.chat import chat_tab
from ui.compare import compare_tab
from ui.evaluate import evaluate_tab
from ui.kit import drawing, models, replies
from ui.kit.assets import module_response
from ui.kit.channel import Call, Channel, Updates
from ui.kit.links import MAX_MODELS, TABS, link_query, opening
from ui.kit.setups import SLIDERS, Setup
from ui.masthead import masthead
from ui.playground import playground_tab
from ui.server_status import status_tab
from ui.workshop import workshop_tab

_BUILDERS: dict[str, Callable[[Channel, ModelPool, Settings], object]] = {
    "chat": chat_tab,
    "compare": compare_tab,
    "evaluate": evaluate_tab,
    "playground": playground_tab,
    "workshop": workshop_tab,
    "status": status_tab,
}


class Page(gr.Blocks):
    channel: Channel

    def answer(self, path: str, request: Request) -> Response:
        """For the server to call on every request under `/page/`."""
        return self.channel.answer(path, request) if request.method == "POST" else module_response(path)


class _Opening(BaseModel):
    query: Text = ""


class _LinkRequest(BaseModel):
    tab: Text
    setups: list[Setup] = Field(max_length=MAX_MODELS)
    prompt: Text


def build_page(pool: ModelPool, settings: Settings, address: PublicAddress | None = None) -> gr.Blocks:
    with Page(title="Terrarium", analytics_enabled=False, fill_width=True) as page:
        page.channel = channel = _shared_calls(pool, settings)
        masthead(channel, settings, address or PublicAddress())
        # The browser builds a tab's components when it is first opened, so the other tabs cost the first load little.
        with gr.Tabs(elem_id="tabs", overflow_behavior="wrap"):
            for name in TABS:
                with gr.Tab(name.title(), id=name):
                    _BUILDERS[name](channel, pool, settings)
    # For the endpoints that `api` adds. By default each serves one client at a time, but the engine batches them.
    # On ZeroGPU, a queue with no `max_size` would hold a single event.
    return page.queue(default_concurrency_limit=None, max_size=sys.maxsize)


def _shared_calls(pool: ModelPool, settings: Settings) -> Channel:
    sliders = {name: slider._asdict() for name, slider in SLIDERS.items()}

    async def open_page(call: Call[_Opening]) -> Updates:
        link = await offload(lambda: opening(call.request.query, pool.catalog), call.size)
        yield {"offer": models.offer(pool.catalog), "sliders": sliders, "link": link}

    async def make_link(call: Call[_LinkRequest]) -> Updates:
        tab, setups, prompt = call.request.tab, call.request.setups, call.request.prompt
        yield {"query": await offload(lambda: link_query(tab, setups, prompt, pool.catalog), call.size)}

    channel = Channel()
    channel.on("open", _Opening, open_page, heavy=True)
    channel.on("link", _LinkRequest, make_link, heavy=True)
    channel.on("describe", models.Question, partial(models.describe, pool))
    channel.on("reply", replies.Columns, partial(replies.reply, pool, settings.limits))
    channel.on("draw", drawing.Saved, partial(drawing.draw, settings.limits), heavy=True)
    return channel
