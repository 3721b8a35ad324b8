"""The conversation record: plain, versioned data that the page only displays.

The visitor's browser keeps the record and sends it with each request, so the server shares nothing between visitors
and a conversation outlives a restart. That makes a record outside input, and it is validated as such.
"""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from engines import Message, RequestError
from hosting.limits import Limits


def well_formed(text: str) -> str:
    """Browsers allow half of a surrogate pair in a string. Tokenizers and JSON encoders do not."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def size_of(messages: Iterable[Message]) -> int:
    """In characters, with about what a template adds to each message."""
    return sum(len(message["content"]) + 30 for message in messages)


Text = Annotated[str, BeforeValidator(lambda value: well_formed(value) if isinstance(value, str) else value)]
Ending = Literal["finished", "token_limit", "context_full", "stopped", "failed"]


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Statistics(_Record):
    prompt_tokens: int = 0
    cached_tokens: int = 0
    reply_tokens: int = 0
    context_length: int = 0
    first_token_seconds: float | None = None
    tokens_per_second: float | None = None
    dropped_messages: int = 0  # left out of the prompt to fit the context
    dropped_characters: int = 0


class Reply(_Record):
    model: str
    model_name: str
    text: Text = ""  # as the model wrote it, reasoning included, after any opening marker that its template wrote
    kind: Literal["chat", "base"] = "chat"
    reasoning_markers: tuple[str, str] | None = None
    chat_format: str | None = None
    sampling: dict[str, Any] = {}  # the fields of `Sampling`, with the model's defaults filled in
    statistics: Statistics = Statistics()
    ending: Ending | None = None  # None while it is being written
    error: str | None = None


class Turn(_Record):
    message: Text
    reply: Reply


class Conversation(_Record):
    version: Literal[1] = 1
    system: Text = ""
    turns: list[Turn] = Field(default=[], fail_fast=True)

    def characters(self) -> int:
        return sum(len(turn.message) + len(turn.reply.text) for turn in self.turns)

    def check(self, limits: Limits, message: str, *, may_be_blank: bool = False) -> None:
        """Raises `LimitError` or `RequestError` unless a reply to `message` may be asked for."""
        if not (message.strip() or may_be_blank):
            raise RequestError("The message is empty. Write something, then send it.")
        limits.check_message(message)
        limits.check_message(self.system, "system prompt")
        limits.check_history(self.characters())

    def prompt_for(self, message: str) -> list[Message]:
        """The messages that ask for a reply to `message`.

        A turn with no reply is passed over: many templates insist that roles alternate, and an empty reply in the
        history teaches a small model to give another.
        """
        pairs = [("system", self.system)] if self.system.strip() else []
        for turn in self.turns:
            if turn.reply.text:
                pairs += [("user", turn.message), ("assistant", turn.reply.text)]
        return [{"role": role, "content": content} for role, content in [*pairs, ("user", message)]]
