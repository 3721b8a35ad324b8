"""The Playground tab's layout and calls. `static/playground.js` and `static/chat_prompt.js` are its other half."""

from functools import partial

import gradio as gr
from pydantic import BaseModel

from engines import GenerationError, ModelPool
from hosting.generation import admit_load, loaded
from hosting.limits import LimitError, Limits
from hosting.offload import offload
from hosting.settings import Settings
from ui.kit.assets import view
from ui.kit.channel import Call, Channel, Updates
from ui.kit.jobs import follow
from ui.kit.links import read_setup
from ui.kit.model_panel import model_panel
from ui.kit.replies import TurnRequest
from ui.kit.setups import Setup
from ui.playground.chat_prompt import describe_prompt
from ui.playground.continuation import Continuation, Passage
from ui.playground.tokens import REMOTE_MODEL, require_local

_MOST_TOKENS_PER_CHARACTER = 4  # a byte each


class _Continue(BaseModel):
    setup: Setup
    passage: Passage
    write: bool


def playground_tab(channel: Channel, pool: ModelPool, settings: Settings) -> None:
    channel.on("continue", _Continue, partial(_continue, pool, settings.limits))
    channel.on("preview", TurnRequest, partial(_preview, pool, settings.limits), heavy=True)
    frame = '<div class="playground"></div>'
    text = view("playground/static/playground.js", frame, given=REMOTE_MODEL, elem_id="playground", render=False)
    with gr.Row(elem_id="playground-tab", elem_classes="workbench"):
        model_panel(pool.catalog, text)
        with gr.Tabs(elem_id="playground-views", elem_classes="card", overflow_behavior="wrap"):
            with gr.Tab("Text", id="text"):
                text.render()
            with gr.Tab("Chat prompt", id="prompt"):
                view("playground/static/chat_prompt.js", '<div class="chat-prompt"></div>')


async def _continue(pool: ModelPool, limits: Limits, call: Call[_Continue]) -> Updates:
    """Yields the continuation's state. A failure before any token is a refusal."""
    passage, choice = call.request.passage, read_setup(call.request.setup, pool.catalog).choice(pool.catalog)
    limits.check_message(passage.text, "text")
    if len(passage.ids or ()) > (most := limits.message_characters * _MOST_TOKENS_PER_CHARACTER):
        raise LimitError(f"This text has more than {most:,} tokens. Shorten it.")
    require_local(pool.catalog[choice.model_id])
    work = Continuation(pool, choice, passage, write=call.request.write, ticket=call.admit()[0])
    call.track(text=work)
    async for _ in follow(work):
        if (state := work.shown())["error"] and not state["tokens"]:
            raise GenerationError(state["error"])
        yield state


async def _preview(pool: ModelPool, limits: Limits, call: Call[TurnRequest]) -> Updates:
    choice, conversation = call.request.read(pool, limits, may_be_blank=True)
    require_local(pool.catalog[choice.model_id])
    admit_load(pool, choice.model_id, call.visitor)
    with pool.lease(choice.model_id) as lease:
        engine = await loaded(lease)
        message, prefix = call.request.message, call.request.prefix
        yield await offload(lambda: describe_prompt(engine, choice, conversation, message, prefix), call.size)
