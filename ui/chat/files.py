"""Reading conversations from OpenAI messages and ShareGPT files. `static/chat_export.js` writes them."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from evaluation.user_files import UserFileError, decode_text, read_json, read_json_lines
from hosting.conversation import Conversation, Reply, Turn
from hosting.limits import LimitError, Limits

MAX_CHATS = 500

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bard", "bing"), "assistant"),
}
_FORMATS = "Import takes OpenAI messages or ShareGPT, as JSON or JSON Lines."


@dataclass
class ImportedChat:
    conversation: Conversation
    title: str | None = None
    setup: dict[str, Any] = field(default_factory=dict)  # see `Link.setup`
    joined_messages: int = 0  # that followed another of the same role, and were joined to it


class _Details(BaseModel):
    """What our own ShareGPT export adds, under the key `terrarium`."""

    version: Literal[1]
    title: str | None = None
    setup: dict[str, str | int | float] = {}
    replies: list[Reply] = []  # without their text


def read_chats(data: bytes, name: str, limits: Limits) -> list[ImportedChat]:
    """Every conversation in a file, or a `UserFileError` that says where the first fault is."""
    if len(data) > limits.upload_bytes:
        raise UserFileError(f"{name} is over the limit of {limits.upload_bytes:,} bytes. Split it into smaller files.")
    entries = _entries(decode_text(data, name), name)
    if all(_is_message(value) for _, value in entries):  # one conversation, given as a bare run of messages
        return [_chat({}, entries, name, limits)]
    if len(entries) > MAX_CHATS:
        raise UserFileError(f"{name} has {len(entries):,} conversations, and the limit is {MAX_CHATS}. Split it.")
    chats = []
    for place, value in entries:
        record = value if isinstance(value, dict) else {"messages": value}
        messages = next(filter(None, map(record.get, ("messages", "conversations", "conversation", "items"))), None)
        if not isinstance(messages, list):
            raise UserFileError(f'{place}: there is no list of "messages" or "conversations". {_FORMATS}')
        numbered = [(f"{place}, message {number}", message) for number, message in enumerate(messages, 1)]
        chats.append(_chat(record, numbered, place, limits))
    return chats


def _entries(text: str, name: str) -> list[tuple[str, Any]]:
    """The file's top-level values, each with the words that lead a reader to it."""
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        raise UserFileError(f"{name} is empty.")
    number, first = lines[0]
    if first[0] not in "[{":
        raise UserFileError(
            f"{name}, line {number}: “{first[:40]}” is not JSON. If it is a title, remove it. {_FORMATS}"
        )
    # In JSON Lines the second line starts as the first does. In one document it may, but only after an opening.
    if len(lines) > 1 and lines[1][1].lstrip("\ufeff").startswith(first[0]) and not first.endswith(("[", "{")):
        return [(f"{name}, line {number}", value) for number, value in read_json_lines(text, name)]
    document = read_json(text, name)
    if not isinstance(document, list):
        return [(f"{name}, line {number}", document)]
    if not document:
        raise UserFileError(f"{name} holds no conversations.")
    return [(f"{name}, entry {number}", value) for number, value in enumerate(document, 1)]


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and ("role" in value or "from" in value)


def _chat(record: dict[str, Any], messages: list[tuple[str, Any]], place: str, limits: Limits) -> ImportedChat:
    system = [record["system"]] if isinstance(record.get("system"), str) and record["system"] else []
    runs: list[tuple[str, list[str]]] = []  # turns alternate, so neighbours of one role become one message
    for where, message in messages:
        role, text = _message(message, where)
        if role == "system" and runs:
            raise UserFileError(f"{where}: a system message can only come before the first turn.")
        if role == "system":
            system.append(text)
        elif runs and runs[-1][0] == role:
            runs[-1][1].append(text)
        else:
            runs.append((role, [text]))
    if not runs:
        raise UserFileError(f"{place}: the conversation has no user or assistant message.")

    texts = [""] * (runs[0][0] == "assistant") + ["\n\n".join(parts) for _, parts in runs]
    texts += [""] * (len(texts) % 2)
    details = _details(record, place)
    unknown = Reply(model="", model_name="Imported", reasoning_markers=("<think>", "</think>"))
    # If turns were added or removed by hand, the details no longer say who wrote which reply.
    replies = details.replies if len(details.replies) * 2 == len(texts) else [unknown] * (len(texts) // 2)
    turns = [
        Turn(message=message, reply=reply.model_copy(update={"text": text, "ending": reply.ending or "finished"}))
        for message, text, reply in zip(texts[::2], texts[1::2], replies, strict=True)
    ]
    conversation = Conversation(system="\n\n".join(system), turns=turns)
    try:
        limits.check_message(conversation.system, "system prompt")
        limits.check_history(conversation.characters())
    except LimitError as error:
        raise UserFileError(f"{place}: {str(error).partition('. ')[0]}.") from None  # without the advice for a chat box
    title = details.title or record.get("title")
    return ImportedChat(
        conversation,
        title if isinstance(title, str) else None,
        {**details.setup, "system": conversation.system},
        sum(len(parts) - 1 for _, parts in runs),
    )


def _message(message: Any, where: str) -> tuple[str, str]:
    if not _is_message(message):
        raise UserFileError(f'{where}: a message needs "role" and "content", or "from" and "value".')
    role = str(message.get("role", message.get("from")))
    content = message.get("content", message.get("value"))
    if role.strip().lower() not in _ROLES:
        raise UserFileError(f"{where}: the role “{role[:40]}” cannot be imported. Use system, user or assistant.")
    if message.get("tool_calls") or message.get("function_call"):
        raise UserFileError(f"{where}: tool calls cannot be imported.")
    if isinstance(content, list):
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            raise UserFileError(f"{where}: only text can be imported, not images, audio or files.")
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise UserFileError(f'{where}: its "{"content" if "role" in message else "value"}" is missing or is not text.')
    return _ROLES[role.strip().lower()], content


def _details(record: dict[str, Any], place: str) -> _Details:
    try:
        return _Details.model_validate(record.get("terrarium") or {"version": 1})
    except ValidationError:
        raise UserFileError(
            f'{place}: its "terrarium" details are damaged or from a newer release. Remove them to import the text.'
        ) from None
