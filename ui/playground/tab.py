"""The Playground tab's layout and handlers. `static/playground.js` and `static/chat_prompt.js` are its other half."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path
from typing import Any, TypeVar

import gradio as gr
from pydantic import BaseModel, ValidationError

from engines import EngineError, ModelPool, RequestError
from hosting.conversation import Conversation, Text
from hosting.generation import admit_load
from hosting.limits import LimitError
from hosting.settings import Settings
from ui.kit.assets import read_assets
from ui.kit.events import BACKGROUND, admit, payload, sender
from ui.kit.setup_panel import SetupPanel, report_failure
from ui.playground.chat_prompt import describe_prompt
from ui.playground.continuation import Continuation, Passage
from ui.playground.tokens import REMOTE_MODEL

_STATIC = Path(__file__).with_name("static")
_MOST_TOKENS_PER_CHARACTER = 4  # a byte each
_Model = TypeVar("_Model", bound=BaseModel)


class _Continue(BaseModel):
    passage: Passage
    write: bool


class _Preview(BaseModel):
    conversation: Conversation
    message: Text


class PlaygroundTab:
    def __init__(self, page: gr.Blocks, pool: ModelPool, settings: Settings) -> None:
        self._pool, self._limits = pool, settings.limits
        self._running: dict[str | None, Continuation] = {}  # by session, so that Stop finds its work
        text = _view("playground", "text_view.js", "inspector.js", style="playground.css")
        prompt = _view("chat_prompt")
        with gr.Row(elem_id="playground-tab", elem_classes="workbench"):
            with gr.Column(elem_classes="model-panel"):
                self._panel = SetupPanel(page, pool, "playground", text, "#playground textarea")
            with gr.Tabs(elem_id="playground-views", overflow_behavior="wrap"):
                with gr.Tab("Text", id="text"):
                    text.render()
                with gr.Tab("Chat prompt", id="prompt"):
                    prompt.render()

        inputs, options = self._panel.inputs, {"postprocess": False, "trigger_mode": "multiple", **BACKGROUND}
        continued = text.submit(self._continue, inputs, text, **options)
        report_failure(continued, text)
        self._panel.refresh_after(continued)
        text.stop(self._stop, queue=False, trigger_mode="multiple", **BACKGROUND)

        report_failure(prompt.submit(self._preview, inputs, prompt, **options), prompt)
        self._panel.restore_for(prompt)
        changes = [component.change for component in self._panel.controls]  # type: ignore[attr-defined]
        gr.on(changes, None, js="() => dispatchEvent(new Event('playground-setup-changed'))", trigger_mode="multiple")

    async def _continue(
        self, values: dict[Any, Any], event: gr.EventData, visitor: gr.Request
    ) -> AsyncGenerator[dict[str, Any], None]:
        """Yields {"id", "setup"} with the continuation's state, or ends with {"id", "refusal"} if nothing came."""
        request_id = payload(event)["id"]
        try:
            request, setup = _read(_Continue, event), self._panel.link(values).setup()
            self._check(request.passage)
            choice = self._panel.choice(values)
            work = Continuation(self._pool, choice, request.passage, write=request.write, ticket=admit(visitor)[0])
        except (EngineError, LimitError) as error:
            yield {"id": request_id, "refusal": str(error)}
            return

        await self._stop(visitor)
        self._running[visitor.session_hash] = work
        try:
            async with aclosing(work.updates()) as states:
                async for state in states:
                    refused = state["error"] and not state["tokens"]
                    yield {"id": request_id, **({"refusal": state["error"]} if refused else {"setup": setup, **state})}
        finally:
            if self._running.get(visitor.session_hash) is work:
                del self._running[visitor.session_hash]

    async def _stop(self, visitor: gr.Request) -> None:
        if work := self._running.get(visitor.session_hash):
            work.stop()

    def _check(self, passage: Passage) -> None:
        self._limits.check_message(passage.text, "text")
        if len(passage.ids or ()) > (most := self._limits.message_characters * _MOST_TOKENS_PER_CHARACTER):
            raise LimitError(f"This text has more than {most:,} tokens. Shorten it.")

    async def _preview(self, values: dict[Any, Any], event: gr.EventData, visitor: gr.Request) -> dict[str, Any]:
        request_id = payload(event)["id"]
        try:
            request = _read(_Preview, event)
            conversation = Conversation(system=values[self._panel.system] or "", turns=request.conversation.turns)
            conversation.check(self._limits, request.message)
            choice = self._panel.choice(values)
            admit_load(self._pool, choice.model_id, sender(visitor))
            prompt = await describe_prompt(self._pool, choice, conversation, request.message)
        except (EngineError, LimitError) as error:
            return {"id": request_id, "refusal": str(error)}
        return {"id": request_id, "prompt": prompt}


def _read(shape: type[_Model], event: gr.EventData) -> _Model:
    try:
        return shape.model_validate(payload(event))
    except ValidationError:
        raise RequestError("The server cannot read this request. Reload the page and try again.") from None


def _view(name: str, *parts: str, style: str | None = None) -> gr.HTML:
    scripts = [_STATIC / script for script in ("tokens.js", *parts, f"{name}.js")]
    return gr.HTML(
        html_template=f'<div class="{name.replace("_", "-")}"></div>',
        js_on_load=read_assets("dom.js", "setup.js", *scripts),
        head=f"<style>{read_assets(_STATIC / style)}</style>" if style else None,
        apply_default_css=False,
        elem_id=name.replace("_", "-"),
        remote_note=REMOTE_MODEL,
        render=False,
    )
