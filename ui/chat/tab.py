"""The Chat tab. `static/chat.js` is its other half.

The conversation is drawn by our own component, not `gr.Chatbot`, which re-indents text, shows HTML in it, and copies
and edits what it shows instead of what was written.
"""

from functools import partial
from html import escape

import gradio as gr
from pydantic import Base64Bytes, BaseModel, PositiveInt

from engines import ModelPool
from hosting.conversation import Text
from hosting.limits import Limits
from hosting.settings import Settings
from ui.chat.files import MAX_CHATS, read_chats
from ui.kit.assets import read_assets, view
from ui.kit.channel import Call, Channel, Updates
from ui.kit.model_panel import model_panel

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


class _File(BaseModel):
    name: Text
    data: Base64Bytes  # an upload would put the file in Gradio's cache, which is served to whoever knows the path
    first: PositiveInt | None = None  # if this is a part of a longer list, the number of its first entry


def chat_tab(channel: Channel, pool: ModelPool, settings: Settings) -> None:
    channel.on("import", _File, partial(_import, settings.limits), heavy=True)
    files = {"maxBytes": settings.limits.upload_bytes, "maxChats": MAX_CHATS}
    chat = view("chat/static/chat.js", _frame(), given=files, elem_id="chat", render=False)
    with gr.Row(elem_id="chat-tab", elem_classes="workbench"):
        model_panel(pool.catalog, chat)
        chat.render()


async def _import(limits: Limits, call: Call[_File]) -> Updates:
    """Nothing is kept here: the browser stores the chats."""
    file, skipped = call.request, list[str]()
    chats = read_chats(
        file.data, file.name[:100], limits, first=file.first or 1, skipped=skipped if file.first else None
    )
    kept = {"title", "setup", "turns", "updated", "joined_messages", "left_out"}
    yield {"chats": await call.gather(chat.model_dump(mode="json", include=kept) for chat in chats), "skipped": skipped}


def _frame() -> str:
    """The parts that never change. The scripts fill in the rest."""
    welcomes = "".join(
        f'<div class="welcome" data-kind="{kind}">{read_assets("static/logo.svg")}'
        f'<h2 class="headline">{heading}</h2><div class="examples">'
        + "".join(f'<button type="button" class="choice">{escape(example)}</button>' for example in examples)
        + "</div></div>"
        for kind, (heading, examples) in _WELCOME.items()
    )
    return (
        '<div class="chat card"><div class="chat-bar strip"></div><div class="talk">'
        f'{welcomes}<div class="transcript"></div><div class="composer"></div></div>'
        '<aside class="chat-list" aria-label="Saved chats"></aside></div>'
    )
