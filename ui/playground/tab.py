"""The Playground tab's layout and handlers. `static/playground.js` and `static/chat_prompt.js` are its other half."""

from pathlib import Path

import gradio as gr
from pydantic import BaseModel

from engines import GenerationError, ModelPool
from hosting.conversation import Conversation
from hosting.generation import admit_load, loaded
from hosting.limits import LimitError
from hosting.offload import offload
from hosting.settings import Settings
from ui.kit.assets import read_assets, scripted_view
from ui.kit.calls import counted
from ui.kit.channel import Call, Channel, Updates
from ui.kit.events import sender
from ui.kit.jobs import follow
from ui.kit.setup_panel import SetupPanel
from ui.kit.turns import TurnRequest
from ui.playground.chat_prompt import describe_prompt
from ui.playground.continuation import Continuation, Passage
from ui.playground.tokens import REMOTE_MODEL, require_local

_STATIC = Path(__file__).with_name("static")
_MOST_TOKENS_PER_CHARACTER = 4  # a byte each


class _Continue(BaseModel):
    passage: Passage
    write: bool


class PlaygroundTab:
    def __init__(self, page: gr.Blocks, pool: ModelPool, settings: Settings) -> None:
        self._pool, self._limits = pool, settings.limits
        text = _view("playground", "text_view.js", "inspector.js", style="playground.css")
        prompt = _view("chat_prompt")
        with gr.Row(elem_id="playground-tab", elem_classes="workbench"):
            with gr.Column(elem_classes=["model-panel", "scrolls"]):
                self._panel = SetupPanel(page, pool, "playground", text, "#playground textarea")
            with gr.Tabs(elem_id="playground-views", elem_classes="card", overflow_behavior="wrap"):
                with gr.Tab("Text", id="text"):
                    text.render()
                with gr.Tab("Chat prompt", id="prompt"):
                    prompt.render()

        self._panel.refresh_after(Channel(text).on("submit", _Continue, self._continue, self._panel.inputs))
        Channel(prompt).on("submit", TurnRequest, self._preview, self._panel.inputs)
        self._panel.restore_for(prompt)
        changes = [component.change for component in self._panel.controls]  # type: ignore[attr-defined]
        gr.on(changes, None, js="() => dispatchEvent(new Event('playground-setup-changed'))", trigger_mode="multiple")

    async def _continue(self, call: Call[_Continue]) -> Updates:
        """Yields {"setup"} with the continuation's state. A failure before any token is a refusal."""
        passage, choice = call.request.passage, self._panel.choice(call.values)
        setup = self._panel.link(call.values).setup()
        self._limits.check_message(passage.text, "text")
        if len(passage.ids or ()) > (most := self._limits.message_characters * _MOST_TOKENS_PER_CHARACTER):
            raise LimitError(f"This text has more than {most:,} tokens. Shorten it.")
        require_local(self._pool.catalog[choice.model_id])
        work = Continuation(self._pool, choice, passage, write=call.request.write, ticket=call.admit()[0])
        call.track(text=work)
        async for _ in follow(work):
            if (state := work.shown())["error"] and not state["tokens"]:
                raise GenerationError(state["error"])
            yield {"setup": setup, **state}

    async def _preview(self, call: Call[TurnRequest]) -> Updates:
        message, choice, visitor = call.request.message, self._panel.choice(call.values), sender(call.visitor)
        conversation = Conversation(system=call.values[self._panel.system] or "", turns=call.request.conversation.turns)
        conversation.check(self._limits, message, may_be_blank=True)
        require_local(self._pool.catalog[choice.model_id])
        admit_load(self._pool, choice.model_id, visitor)
        with counted(visitor, call.size), self._pool.lease(choice.model_id) as lease:
            engine = await loaded(lease)
            prompt = await offload(lambda: describe_prompt(engine, choice, conversation, message), call.size)
        yield {"prompt": prompt}


def _view(name: str, *parts: str, style: str | None = None) -> gr.HTML:
    script = read_assets("dom.js", "setup.js", *(_STATIC / part for part in ("tokens.js", *parts, f"{name}.js")))
    head, name = style and f"<style>{read_assets(_STATIC / style)}</style>", name.replace("_", "-")
    template = f'<div class="{name}"></div>'
    return scripted_view(template, script, head=head, elem_id=name, remote_note=REMOTE_MODEL, render=False)
