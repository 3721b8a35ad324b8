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
from hosting.conversation import Conversation, Text
from hosting.limits import LimitError
from hosting.settings import Settings
from ui.chat.files import MAX_CHATS
from ui.chat.saved import saved_chat_functions
from ui.kit.assets import read_assets
from ui.kit.events import BACKGROUND, admit, payload
from ui.kit.setup_panel import SetupPanel, report_failure
from ui.kit.turn_view import TurnView
from ui.kit.turns import TurnRunner, follow

_SCRIPTS = (
    *("dom.js", "transcript.js", "composer.js", "setup.js"),
    *("chat_store.js", "chat_export.js", "chat_list.js", "chat_library.js", "chat.js"),
)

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
        chat = gr.HTML(
            html_template=_frame(),
            js_on_load=read_assets(*_SCRIPTS),
            server_functions=saved_chat_functions(self._limits),
            apply_default_css=False,
            elem_id="chat",
            render=False,
            file_limits={"maxBytes": self._limits.upload_bytes, "maxChats": MAX_CHATS},
        )
        with gr.Row(elem_id="chat-tab", elem_classes="workbench"):
            with gr.Column(elem_classes="model-panel"):
                self._panel = SetupPanel(page, pool, "chat", chat, "#chat .composer textarea")
            chat.render()
        # Updates are plain data already; skipping postprocess saves a thread hop and a copy for each.
        replied = chat.submit(
            self._reply, self._panel.inputs, chat, postprocess=False, trigger_mode="multiple", **BACKGROUND
        )
        report_failure(replied, chat)
        self._panel.refresh_after(replied)
        # Not `cancels`, which would cut the stream before the stopped reply's last text and figures.
        chat.stop(self._stop, queue=False, trigger_mode="multiple", **BACKGROUND)

    async def _reply(
        self, values: dict[Any, Any], event: gr.EventData, visitor: gr.Request
    ) -> AsyncGenerator[dict[str, Any], None]:
        """Yields {"id", "turn", "setup"} as the reply grows, or ends with {"id", "refusal"} if nothing was written."""
        request_id = payload(event)["id"]
        try:
            setup = self._panel.link(values).setup()
            runner = self._start(payload(event), values, visitor)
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
                        turn = view.render(runner.progress, runner.token_limit)
                        yield {"id": request_id, "turn": turn, "setup": setup}
        finally:
            if self._running.get(visitor.session_hash) is runner:
                del self._running[visitor.session_hash]

    def _start(self, data: object, values: dict[Any, Any], visitor: gr.Request) -> TurnRunner:
        try:
            request = _Request.model_validate(data)
            conversation = Conversation(system=values[self._panel.system] or "", turns=request.conversation.turns)
        except ValidationError:
            raise RequestError("The server cannot read this conversation. Reload the page to start anew.") from None
        if not request.message.strip():
            raise RequestError("The message is empty. Write something, then send it.")
        conversation.check(self._limits, request.message)
        choice = self._panel.choice(values)
        return TurnRunner(self._pool, choice, conversation, request.message, *admit(visitor))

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
    return (
        '<div class="chat"><div class="chat-bar"></div><div class="talk"><div class="chat-notice"></div>'
        f'{welcomes}<div class="transcript"></div><div class="composer"></div></div>'
        '<aside class="chat-list" aria-label="Saved chats"></aside></div>'
    )
