"""A chat of Open WebUI's export: https://docs.openwebui.com/reference/chat-export-format"""

import html
import re
from typing import Any

from pydantic import BaseModel

from ui.chat.shapes import ById, ListOf, Role
from ui.chat.trees import Node, Tree, milliseconds, paragraphs, reasoning

# A block that is never closed ends the search at the next one, which keeps this linear.
_DETAILS = re.compile(
    r'<details type="(reasoning|tool_calls|code_interpreter)"[^<>]*>\s*+(?:<summary>[^<]*</summary>)?'
    r"((?:[^<]++|<(?!/details>|details type=))*+)</details>"
)


class _Part(BaseModel):
    text: str | None = None


class _Item(BaseModel):
    """Of `output`, where newer releases keep a reply in the shape of OpenAI's Responses API."""

    type: str | None = None
    content: str | ListOf[_Part] | None = None
    summary: str | ListOf[_Part] | None = None


class _Message(BaseModel):
    role: Role | None = None  # a late status update can leave a message that has nothing else
    content: str | ListOf[_Part] | None = None
    output: ListOf[_Item | None] | None = None
    parentId: str | None = None
    childrenIds: ListOf[str] | None = None
    model: str | None = None
    modelName: str | None = None
    files: list[Any] | None = None
    timestamp: Any = None


class _History(BaseModel):
    messages: ById[_Message | None] | None = None
    currentId: str | None = None


class _Parameters(BaseModel):
    system: str | None = None


class _Chat(BaseModel):
    title: str | None = None
    history: _History | None = None
    messages: ListOf[_Message | None] | None = None  # the branch that is shown
    models: ListOf[str | None] | None = None
    params: _Parameters | None = None
    system: str | None = None  # before there were `params`
    timestamp: Any = None


class _Record(BaseModel):
    chat: _Chat
    title: str | None = None
    updated_at: Any = None


def is_open_webui(record: dict[str, Any]) -> bool:
    history = record.get("history")
    return isinstance(record.get("chat"), dict) or (isinstance(history, dict) and "messages" in history)


def read_open_webui(record: dict[str, Any]) -> Tree:
    """Raises `ValidationError`."""
    whole = _Record.model_validate(record) if "chat" in record else _Record(chat=_Chat.model_validate(record))
    chat, history = whole.chat, whole.chat.history or _History()
    messages = history.messages or {
        str(index): message.model_copy(update={"parentId": str(index - 1)})
        for index, message in enumerate(filter(None, chat.messages or ()))
    }
    only_model = chat.models[0] if chat.models and len(chat.models) == 1 else None
    nodes = {key: _node(message, only_model) for key, message in messages.items() if message}
    latest = max((node.time for node in nodes.values() if node.time), default=None)
    updated = milliseconds(whole.updated_at) or latest or milliseconds(chat.timestamp)
    system = (chat.params and chat.params.system) or chat.system or ""
    return Tree(nodes, history.currentId, whole.title or chat.title, updated, system)


def _node(message: _Message, only_model: str | None) -> Node:
    node = Node(message.parentId, message.childrenIds or (), time=milliseconds(message.timestamp))
    text, others = _text(message.content)
    if message.role == "assistant":
        node.role, node.model = "assistant", message.modelName or message.model or only_model
        # Some releases write both. `content` then has the same blocks, and any edits.
        text, more = (
            _from_output(message.output) if message.output and not _DETAILS.search(text) else _from_details(text)
        )
        others += more
    elif message.role == "user":
        node.role = "user"
    elif message.role != "system":
        text, others = "", int(bool(message.role))
    node.text, node.left_out = text, others + len(message.files or ())
    return node


def _text(content: str | list[_Part] | None) -> tuple[str, int]:
    """With the number of parts that are not text."""
    if isinstance(content, list):
        return "".join(part.text or "" for part in content), sum(part.text is None for part in content)
    return content or "", 0


def _from_output(items: list[_Item | None]) -> tuple[str, int]:
    texts, others = [], 0
    for item in filter(None, items):
        if item.type == "reasoning":
            texts.append(reasoning(_text(item.summary or item.content)[0]))
        else:
            text, more = _text(item.content) if item.type == "message" else ("", 1)
            texts.append(text)
            others += more
    return paragraphs(texts), others


def _from_details(content: str) -> tuple[str, int]:
    pieces = _DETAILS.split(content)
    if len(pieces) == 1:
        return content, 0
    texts = [pieces[0].strip("\n")]
    for kind, body, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        if kind == "reasoning":  # which is stored as a quotation, and by later releases escaped too
            quoted = html.unescape(body) if body.lstrip().startswith("&gt;") else body
            texts.append(reasoning(re.sub(r"(?m)^> ?", "", quoted)))
        texts.append(after.strip("\n"))
    return paragraphs(texts), sum(kind != "reasoning" for kind in pieces[1::3])
