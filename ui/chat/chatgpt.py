"""A conversation of ChatGPT's `conversations.json`. It has no specification, so only what is used is checked."""

import re
from collections import defaultdict, deque
from typing import Any

from pydantic import BaseModel

from ui.chat.shapes import ById, ListOf, Role
from ui.chat.trees import Node, Tree, milliseconds, paragraphs, reasoning

# Private-use characters enclose what ChatGPT draws as a citation, a name with a card, or a widget.
_WIDGET = re.compile("\ue200[^\ue200\ue201]*\ue201|[\ue203\ue204]")
_ENTITY = re.compile('\ue200entity\ue202\\["[^"]*", ?"([^"]*)"')
_UNSPOKEN = ("model_editable_context", "reasoning_recap")  # its memory, and "Thought for 5 seconds"


class _Author(BaseModel):
    role: Role


class _Thought(BaseModel):
    summary: str | None = None
    content: str | None = None


class _Content(BaseModel):
    content_type: str = "text"
    parts: list[Any] | None = None
    text: str | None = None
    language: str | None = None
    thoughts: ListOf[_Thought] | None = None
    user_profile: str | None = None
    user_instructions: str | None = None


class _Instructions(BaseModel):
    about_user_message: str | None = None
    about_model_message: str | None = None


class _Metadata(BaseModel):
    model_config = {"protected_namespaces": ()}

    model_slug: str | None = None
    is_visually_hidden_from_conversation: bool | None = None
    is_thinking_preamble_message: bool | None = None
    user_context_message_data: _Instructions | None = None
    attachments: list[Any] | None = None
    content_references: list[Any] | None = None


class _Message(BaseModel):
    author: _Author
    content: _Content | None = None
    metadata: _Metadata | None = None
    recipient: str | None = None
    create_time: Any = None


class _Entry(BaseModel):
    message: _Message | None = None
    parent: str | None = None
    children: ListOf[str] | None = None


class _Conversation(BaseModel):
    mapping: ById[_Entry] | None
    current_node: str | None = None
    title: str | None = None
    create_time: Any = None
    update_time: Any = None


def is_chatgpt(record: dict[str, Any]) -> bool:
    return "mapping" in record and "messages" not in record


def read_chatgpt(record: dict[str, Any]) -> Tree:
    """Raises `ValidationError`."""
    chat = _Conversation.model_validate(record)
    nodes = {key: _node(entry) for key, entry in (chat.mapping or {}).items()}
    return Tree(nodes, chat.current_node, chat.title, milliseconds(chat.update_time or chat.create_time))


def _node(entry: _Entry) -> Node:
    node = Node(entry.parent, entry.children or ())
    if not (message := entry.message):
        return node
    role, content, metadata = message.author.role, message.content or _Content(), message.metadata or _Metadata()
    node.time = milliseconds(message.create_time)
    if own := metadata.user_context_message_data:  # custom instructions, without the wording that ChatGPT adds
        node.text = paragraphs([own.about_user_message or "", own.about_model_message or ""])
    elif content.content_type == "user_editable_context":
        node.text = paragraphs([content.user_profile or "", content.user_instructions or ""])
    elif metadata.is_visually_hidden_from_conversation or content.content_type in _UNSPOKEN:
        pass
    elif role == "system":
        node.text, node.left_out = _text(content)
    elif role == "user":
        node.role, (node.text, others) = "user", _text(content)
        node.left_out = max(others, len(metadata.attachments or ()))  # an image is both a part and an attachment
    elif role == "assistant" and message.recipient in (None, "all"):
        node.role, node.model, (text, node.left_out) = "assistant", metadata.model_slug, _text(content)
        text = _without_widgets(text, metadata.content_references or [])
        node.text = (
            reasoning(text) if content.content_type == "thoughts" or metadata.is_thinking_preamble_message else text
        )
    else:  # a tool's call or result. It still ends the user's message, as it may be the whole reply.
        node.role, node.left_out = "assistant", 1
    return node


def _text(content: _Content) -> tuple[str, int]:
    """With the number of parts that are not text."""
    if content.content_type == "thoughts":
        return paragraphs([thought.content or thought.summary or "" for thought in content.thoughts or ()]), 0
    if content.content_type == "code" and content.text:
        fence = "`" * max([2, *map(len, re.findall("`+", content.text))]) + "`"
        language = "" if content.language == "unknown" else content.language or ""
        return f"{fence}{language}\n{content.text}\n{fence}", 0
    if content.content_type not in ("text", "multimodal_text"):
        return "", 1
    parts = [part.get("text") if isinstance(part, dict) else part for part in content.parts or [content.text or ""]]
    texts = [part for part in parts if isinstance(part, str)]  # a transcript of speech is text
    return paragraphs(texts), len(parts) - len(texts)


def _without_widgets(text: str, references: list[Any]) -> str:
    """Each becomes the Markdown that the export gives for it, if any."""
    alternatives = defaultdict[str, deque[str]](deque)
    for reference in references:
        match reference:
            case {"matched_text": str(widget), "alt": str(alternative)}:
                alternatives[widget].append(alternative)

    def replace(widget: re.Match[str]) -> str:
        if given := alternatives.get(widget[0]):
            return given.popleft()
        return entity[1] if (entity := _ENTITY.match(widget[0])) else ""

    return _WIDGET.sub(replace, text)
