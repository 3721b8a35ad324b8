"""Reading conversations from OpenAI messages and ShareGPT files. `static/chat_export.js` writes them."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from evaluation.messages import check_parts, is_message, read_entries, read_message
from evaluation.user_files import UserFileError, decode_text
from hosting.conversation import Conversation, Reply, Turn
from hosting.limits import LimitError, Limits

MAX_CHATS = 500
# The browser sends a whole chat to open or continue it, and the server takes a call of about 4,000 turns.
MAX_TURNS = 2_500
_FORMATS = "Import takes OpenAI messages or ShareGPT, as JSON or JSON Lines."


class ImportedChat(Conversation):
    title: str | None
    setup: dict[str, Any]  # see `Link.setup`
    joined_messages: int  # that followed another of the same role, and were joined to it


class _Details(BaseModel):
    """What our own ShareGPT export adds, under the key `terrarium`."""

    version: Literal[1]
    title: str | None = None
    setup: dict[str, str | int | float] = Field({}, max_length=50)
    replies: list[Reply] = Field([], fail_fast=True)  # without their text


def read_chats(data: bytes, name: str, limits: Limits) -> Iterator[ImportedChat]:
    """Each conversation in a file, or a `UserFileError` that says where the first fault is."""
    if len(data) > limits.upload_bytes:
        raise UserFileError(f"{name} is over the limit of {limits.upload_bytes:,} bytes. Split it into smaller files.")
    text = decode_text(data, name)
    if not (first := text.lstrip().partition("\n")[0].strip()):
        raise UserFileError(f"{name} is empty.")
    if first[0] not in "[{":
        line = text.count("\n", 0, text.index(first)) + 1
        raise UserFileError(f"{name}, line {line}: “{first[:40]}” is not JSON. If it is a title, remove it. {_FORMATS}")
    check_parts(text, name)
    unit, entries = read_entries(text, name)
    if not entries:
        raise UserFileError(f"{name} holds no conversations.")
    placed = ((f"{name}, {unit} {number}", value) for number, value in entries)
    if all(is_message(value) for _, value in entries):  # one conversation, given as a bare run of messages
        yield _chat({}, placed, name, limits)
        return
    if len(entries) > MAX_CHATS:
        raise UserFileError(f"{name} has {len(entries):,} conversations, and the limit is {MAX_CHATS}. Split it.")
    for place, value in placed:
        record = value if isinstance(value, dict) else {"messages": value}
        messages = next(filter(None, map(record.get, ("messages", "conversations", "conversation", "items"))), None)
        if not isinstance(messages, list):
            raise UserFileError(f'{place}: there is no list of "messages" or "conversations". {_FORMATS}')
        numbered = ((f"{place}, message {number}", message) for number, message in enumerate(messages, 1))
        yield _chat(record, numbered, place, limits)


def _chat(record: dict[str, Any], messages: Iterable[tuple[str, Any]], place: str, limits: Limits) -> ImportedChat:
    system = [record["system"]] if isinstance(record.get("system"), str) and record["system"] else []
    runs: list[tuple[str, list[str]]] = []  # turns alternate, so neighbours of one role become one message
    for where, message in messages:
        role, text = read_message(message, where).values()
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
    if len(texts) > 2 * MAX_TURNS:
        raise UserFileError(f"{place}: it has {len(texts) // 2:,} turns, and the limit is {MAX_TURNS:,}. Split it.")
    details = _details(record, place)
    unknown = Reply(model="", model_name="Imported", reasoning_markers=("<think>", "</think>"))
    # If turns were added or removed by hand, the details no longer say who wrote which reply.
    replies = details.replies if len(details.replies) * 2 == len(texts) else [unknown] * (len(texts) // 2)
    turns = [
        Turn(message=message, reply=reply.model_copy(update={"text": text, "ending": reply.ending or "finished"}))
        for message, text, reply in zip(texts[::2], texts[1::2], replies, strict=True)
    ]
    title, prompt = details.title or record.get("title"), "\n\n".join(system)
    chat = ImportedChat(
        system=prompt,
        turns=turns,
        title=title if isinstance(title, str) else None,
        setup={**details.setup, "system": prompt},
        joined_messages=sum(len(parts) - 1 for _, parts in runs),
    )
    try:
        limits.check_message(chat.system, "system prompt")
        limits.check_history(chat.characters())
    except LimitError as error:
        raise UserFileError(f"{place}: {str(error).partition('. ')[0]}.") from None  # without the advice for a chat box
    # A reply's settings may hold anything. Ours weigh under 30, where a list or an object counts as ten items.
    settings = json.dumps([reply.sampling for reply in replies])
    weight = 10 * (settings.count("{") + settings.count("[")) + settings.count(",")
    if weight > 30 * MAX_TURNS or len(chat.model_dump_json().encode()) > limits.page_body_bytes * 0.9:
        raise UserFileError(f'{place}: it is too large to open. Split it, or remove its "terrarium" details.')
    return chat


def _details(record: dict[str, Any], place: str) -> _Details:
    try:
        return _Details.model_validate(record.get("terrarium") or {"version": 1})
    except ValidationError:
        raise UserFileError(
            f'{place}: its "terrarium" details are damaged or from a newer release. Remove them to import the text.'
        ) from None
