"""Checks a prompt, turns it into ids, and cuts a conversation down to the context."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from engines.errors import ContextLengthError, RequestError
from engines.protocol import Fit, Message, Prompt
from engines.text.chat_formats import ChatFormat
from engines.text.tokenizer import Tokenizer

ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


@dataclass(frozen=True)
class EncodedPrompt:
    ids: list[int]
    stop: tuple[str, ...] = ()
    continues: bool = True


@dataclass(frozen=True)
class Prompter:
    tokenizer: Tokenizer
    formats: Mapping[str, ChatFormat]  # the first is the default
    context_length: int
    vocab_size: int  # the network's, which padding can make larger than the tokenizer's
    empty_prompt_id: int | None = None
    stop: tuple[str, ...] = ()
    context_note: str = ""  # why the context is shorter than the model's own

    def encode(self, prompt: Prompt, chat_format: str | None, reserve: int) -> EncodedPrompt:
        """Refuses a prompt that leaves fewer than `reserve` positions of the context."""
        if isinstance(prompt, str):
            self._refuse_huge([prompt])
            encoded = EncodedPrompt(self.tokenizer.encode(checked_text(prompt)))
        elif isinstance(prompt, Mapping | bytes) or not isinstance(prompt, Iterable):
            raise RequestError("A prompt is text, a list of token ids, or a list of messages.")
        elif (items := list(prompt)) and isinstance(items[0], Mapping):
            style, messages = self._format(chat_format), checked_messages(items)
            self._refuse_huge(_texts_read(style, messages))
            encoded = EncodedPrompt(style.encode(self.tokenizer, messages), style.stop, style.continues)
        else:
            encoded = EncodedPrompt(self.checked_ids(items))
        if not encoded.ids:
            if self.empty_prompt_id is None:
                raise RequestError("The prompt is empty, or holds nothing that this model can read. Write some text.")
            encoded.ids.append(self.empty_prompt_id)
        if len(encoded.ids) + reserve > self.context_length:
            raise self._overflow(f"{len(encoded.ids):,} tokens")
        return replace(encoded, stop=encoded.stop + self.stop)

    def checked_ids(self, ids: Iterable[Any]) -> list[int]:
        checked = []
        for token in ids.tolist() if hasattr(ids, "tolist") else ids:
            if isinstance(token, bool) or not isinstance(token, Integral) or not 0 <= int(token) < self.vocab_size:
                raise RequestError(f"{token!r:.40} is not a token id of this model: use 0 to {self.vocab_size - 1}.")
            checked.append(int(token))
        return checked

    def fit(self, conversation: Sequence[Message], reserve: int, chat_format: str | None) -> Fit:
        style, messages = self._format(chat_format), checked_messages(conversation)
        room = self.context_length - max(reserve, 1)
        head = next((index for index, message in enumerate(messages) if message["role"] != "system"), len(messages) - 1)
        system, turns = messages[:head], messages[head:]

        def ids_of(kept: list[Message]) -> list[int] | None:
            if self._is_huge(_texts_read(style, kept)):
                return None
            ids = style.encode(self.tokenizer, kept)
            return ids if len(ids) <= room else None

        def with_last_cut(cut: int) -> list[Message]:
            return [*system, {**turns[-1], "content": turns[-1]["content"][cut:]}]

        if (ids := ids_of(messages)) is not None:
            return Fit(tuple(messages), tuple(ids), 0, 0)
        # What is kept starts with a user's turn, as templates that check the order of roles demand.
        starts = [index for index, turn in enumerate(turns) if index and turn["role"] == "user"]
        chosen = bisect_left(starts, True, key=lambda start: ids_of(system + turns[start:]) is not None)
        if chosen < len(starts):
            kept, dropped, cut = system + turns[starts[chosen] :], starts[chosen], 0
        else:
            cuts = range(len(turns[-1]["content"]))
            cut = bisect_left(cuts, True, key=lambda cut: ids_of(with_last_cut(cut)) is not None)
            if cut == len(cuts):
                raise ContextLengthError(
                    f"{'The system prompt and a' if system else 'A'} reply of {reserve:,} tokens would leave no room "
                    f"for a message in this model's context of {self.context_length:,}. "
                    f"{'Shorten the system prompt, or ask' if system else 'Ask'} for fewer new tokens."
                )
            kept, dropped = with_last_cut(cut), len(turns) - 1
        return Fit(tuple(kept), tuple(style.encode(self.tokenizer, kept)), dropped, cut)

    def _format(self, name: str | None) -> ChatFormat:
        if name is not None and name not in self.formats:
            raise RequestError(f"This model has no chat format {name!r}. Choose from: {', '.join(self.formats)}.")
        return self.formats[name or next(iter(self.formats))]

    def _is_huge(self, texts: list[str]) -> bool:
        """Whether text is sure to overflow, which is far quicker to see than by encoding it."""
        length = sum(map(len, texts))
        return length > self.context_length and length > self.context_length * self.tokenizer.longest_token

    def _refuse_huge(self, texts: list[str]) -> None:
        if self._is_huge(texts):
            raise self._overflow(f"{sum(map(len, texts)):,} characters")

    def _overflow(self, size: str) -> ContextLengthError:
        return ContextLengthError(
            f"The prompt has {size}, but this model's context holds {self.context_length:,} tokens, "
            f"the reply included. Shorten the prompt.{self.context_note and ' '}{self.context_note}"
        )


def checked_text(text: object) -> str:
    if not isinstance(text, str):
        raise RequestError(f"Expected text, not {type(text).__name__}.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise RequestError(f"The text has half a surrogate pair at character {error.start}. Remove it.") from error
    return text


def _texts_read(style: ChatFormat, messages: Sequence[Message]) -> list[str]:
    return [message["content"] for message in (messages[-1:] if style.continues else messages)]


def checked_messages(messages: Sequence[Any]) -> list[Message]:
    if not messages:
        raise RequestError("The conversation is empty. Write a message.")
    checked: list[Message] = []
    for number, message in enumerate(messages, 1):
        if not isinstance(message, Mapping) or not isinstance(message.get("content"), str):
            raise RequestError(f"Message {number} needs a role, and text as its content.")
        if not isinstance(role := message.get("role"), str) or role not in ROLES:
            raise RequestError(f"Message {number} has the role {role!r:.40}. Use system, user or assistant.")
        checked.append({"role": ROLES[role], "content": checked_text(message["content"])})
    return checked
