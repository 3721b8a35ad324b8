"""The Chat tab. `static/chat.js` is its other half.

The conversation is drawn by our own component, not `gr.Chatbot`, which re-indents text, shows HTML in it, and copies
and edits what it shows instead of what was written.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from html import escape
from typing import Any

import gradio as gr
from pydantic import BaseModel, ValidationError

from engines import EngineError, ModelPool, RequestError
from hosting.limits import LimitError
from hosting.settings import Settings
from ui.assets import read_assets
from ui.conversation import Conversation, Text
from ui.events import BACKGROUND
from ui.model_panel import ModelPanel
from ui.turn_view import TurnView
from ui.turns import TurnRunner, follow

# kind of model: (heading, examples)
_WELCOME = {
    "chat": (
        "What would you like to ask?",
        (
            "Explain how a rainbow forms, in three sentences.",
            "Write a Python function that reverses a string.",
            "Give me five tips for keeping a fern alive.",
            "Write a short poem about a snail.",
        ),
    ),
    "base": (
        "Start a text, and this model continues it",
        (
            "Once upon a time, at the edge of a forest,",
            "The three most important rules of gardening are",
            "def fibonacci(n):",
            "In 1842, the botanist Nathaniel Ward",
        ),
    ),
}


class _Request(BaseModel):
    """Send, retry and edit are all this: a reply to `message`, after `conversation`."""

    conversation: Conversation
    message: Text


class ChatTab:
    def __init__(self, page: gr.Blocks, pool: ModelPool, settings: Settings) -> None:
        self._pool, self._limits = pool, settings.limits
        self._running: dict[str | None, TurnRunner] = {}  # by session, so that Stop finds its reply
        with gr.Row(elem_id="chat-tab"):
            with gr.Column(elem_classes="model-panel"):
                self._panel = ModelPanel(page, pool)
            chat = gr.HTML(
                html_template=_frame(),
                js_on_load=read_assets("dom.js", "transcript.js", "composer.js", "chat.js"),
                apply_default_css=False,
                elem_id="chat",
            )
        # Updates are plain data already; skipping postprocess saves a thread hop and a copy for each.
        replied = chat.submit(
            self._reply, self._panel.inputs, chat, postprocess=False, trigger_mode="multiple", **BACKGROUND
        )
        replied.failure(None, js="() => document.querySelector('#chat .chat').dispatchEvent(new Event('lost'))")
        self._panel.refresh_after(replied)
        # Not `cancels`, which would cut the stream before the stopped reply's last text and figures.
        chat.stop(self._stop, queue=False, trigger_mode="multiple", **BACKGROUND)

    async def _reply(
        self, values: dict[Any, Any], event: gr.EventData, visitor: gr.Request
    ) -> AsyncGenerator[dict[str, Any], None]:
        """Yields {"id", "turn"} as the reply grows, or ends with {"id", "refusal"} if nothing was written."""
        request_id = event._data.get("id") if isinstance(event._data, dict) else None
        try:
            runner = self._start(event._data, values)
        except (EngineError, LimitError) as error:
            yield {"id": request_id, "refusal": str(error)}
            return

        if previous := self._running.get(visitor.session_hash):
            previous.stop()
        self._running[visitor.session_hash] = runner
        view, reply = TurnView(runner.turn), runner.turn.reply
        try:
            async with aclosing(follow(runner)) as moments:
                async for _ in moments:
                    if reply.error and not reply.text:
                        yield {"id": request_id, "refusal": reply.error}
                    else:
                        yield {"id": request_id, "turn": view.render(runner.progress)}
        finally:
            if self._running.get(visitor.session_hash) is runner:
                del self._running[visitor.session_hash]

    def _start(self, data: object, values: dict[Any, Any]) -> TurnRunner:
        try:
            request = _Request.model_validate(data)
            conversation = Conversation(system=values[self._panel.system] or "", turns=request.conversation.turns)
        except ValidationError:
            raise RequestError("The server cannot read this conversation. Reload the page to start anew.") from None
        if not request.message.strip():
            raise RequestError("The message is empty. Write something, then send it.")
        self._limits.check_message(request.message)
        self._limits.check_message(conversation.system, "system prompt")
        self._limits.check_history(conversation.characters())
        return TurnRunner(self._pool, self._panel.choice(values), conversation, request.message)

    async def _stop(self, visitor: gr.Request) -> None:
        if runner := self._running.get(visitor.session_hash):
            runner.stop()


def _frame() -> str:
    """The parts that never change. The scripts fill in the rest."""
    welcomes = "".join(
        f'<div class="welcome" data-kind="{kind}">{read_assets("logo.svg")}<h2>{heading}</h2><div class="examples">'
        + "".join(f'<button type="button">{escape(example)}</button>' for example in examples)
        + "</div></div>"
        for kind, (heading, examples) in _WELCOME.items()
    )
    return f'<div class="chat">{welcomes}<div class="transcript"></div><div class="composer"></div></div>'
