"""The Chat tab. `static/chat.js` is its other half.

The conversation is drawn by our own component, not `gr.Chatbot`, which re-indents text, shows HTML in it, and copies
and edits what it shows instead of what was written.
"""

from html import escape

import gradio as gr

from engines import GenerationError, ModelPool
from hosting.conversation import Conversation
from hosting.settings import Settings
from ui.chat.files import MAX_CHATS
from ui.chat.saved import saved_chat_functions
from ui.kit.assets import read_assets, scripted_view
from ui.kit.channel import Call, Channel, Updates
from ui.kit.jobs import follow
from ui.kit.setup_panel import SetupPanel
from ui.kit.turn_view import TurnView
from ui.kit.turns import TurnRequest, TurnRunner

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


class ChatTab:
    def __init__(self, page: gr.Blocks, pool: ModelPool, settings: Settings) -> None:
        self._pool, self._limits = pool, settings.limits
        calls = saved_chat_functions(self._limits)
        files = {"maxBytes": self._limits.upload_bytes, "maxChats": MAX_CHATS}
        chat = scripted_view(_frame(), read_assets(*_SCRIPTS), calls=calls, given=files, elem_id="chat", render=False)
        with gr.Row(elem_id="chat-tab", elem_classes="workbench"):
            with gr.Column(elem_classes=["model-panel", "scrolls"]):
                self._panel = SetupPanel(page, pool, "chat", chat, "#chat .composer textarea")
            chat.render()
        self._panel.refresh_after(Channel(chat).on("submit", TurnRequest, self._reply, self._panel.inputs))

    async def _reply(self, call: Call[TurnRequest]) -> Updates:
        """Yields {"turn", "setup"} as the reply grows. A failure before any text is a refusal."""
        link, message = self._panel.link(call.values), call.request.message
        conversation = Conversation(system=link.system, turns=call.request.conversation.turns)
        conversation.check(self._limits, message)
        runner = TurnRunner(self._pool, self._panel.choice(call.values), conversation, message, *call.admit())
        call.track(reply=runner)
        view, reply = TurnView(), runner.turn.reply
        async for _ in follow(runner):
            if reply.error and not reply.text:
                raise GenerationError(reply.error)
            yield {"turn": await view.render_live(runner), "setup": link.setup()}


def _frame() -> str:
    """The parts that never change. The scripts fill in the rest."""
    welcomes = "".join(
        f'<div class="welcome" data-kind="{kind}">{read_assets("logo.svg")}'
        f'<h2 class="headline">{heading}</h2><div class="examples">'
        + "".join(f'<button type="button" class="choice">{escape(example)}</button>' for example in examples)
        + "</div></div>"
        for kind, (heading, examples) in _WELCOME.items()
    )
    return (
        '<div class="chat card"><div class="chat-bar strip"></div><div class="talk">'
        f'<div class="chat-notice"></div>{welcomes}<div class="transcript"></div><div class="composer"></div></div>'
        '<aside class="chat-list" aria-label="Saved chats"></aside></div>'
    )
