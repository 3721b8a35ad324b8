"""Checks a prompt, turns it into ids, and cuts a conversation down to the context."""

import json
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from engines.errors import ContextLengthError, RequestError
from engines.protocol import Fit, Message, Prompt, TemplateKwargs
from engines.text.chat_formats import Chat, ChatFormat
from engines.text.tokenizer import Tokenizer

ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


@dataclass(frozen=True)
class EncodedPrompt:
    ids: list[int]
    stop: tuple[str, ...] = ()
    continues: bool = True
    prefix: str = ""  # the start of the reply, with which the ids end


@dataclass(frozen=True)
class Prompter:
    tokenizer: Tokenizer
    formats: Mapping[str, ChatFormat]  # the first is the default
    context_length: int
    vocab_size: int  # the network's, which padding can make larger than the tokenizer's
    empty_prompt_id: int | None = None
    stop: tuple[str, ...] = ()
    context_note: str = ""  # why the context is shorter than the model's own

    def encode(
        self, prompt: Prompt, chat_format: str | None, reserve: int, kwargs: TemplateKwargs | None = None
    ) -> EncodedPrompt:
        """Refuses a prompt that leaves fewer than `reserve` positions of the context."""
        variables, chat = checked_kwargs(kwargs), None
        if isinstance(prompt, str):
            self._refuse_huge([prompt])
            encoded = EncodedPrompt(self.tokenizer.encode(checked_text(prompt)))
        elif isinstance(prompt, Mapping | bytes) or not isinstance(prompt, Iterable):
            raise RequestError("A prompt is text, a list of token ids, or a list of messages.")
        elif (items := list(prompt)) and isinstance(items[0], Mapping):
            style, chat = self._format(chat_format, variables), Chat.of(checked_messages(items), variables)
            self._refuse_huge(_texts_read(style, chat))
            continues = style.continues or bool(chat.prefix) or not chat.opens_reply
            encoded = EncodedPrompt(style.encode(self.tokenizer, chat), style.stop, continues, chat.prefix)
        else:
            encoded = EncodedPrompt(self.checked_ids(items))
        if variables and chat is None:
            raise RequestError("chat_template_kwargs need a list of messages. Leave them out for text or token ids.")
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

    def fit(
        self,
        conversation: Sequence[Message],
        reserve: int,
        chat_format: str | None,
        kwargs: TemplateKwargs | None = None,
    ) -> Fit:
        variables = checked_kwargs(kwargs)
        style, messages = self._format(chat_format, variables), checked_messages(conversation)
        prefix = [messages.pop()] if messages[-1].get("prefix") else []
        room = self.context_length - max(reserve, 1)
        head = next((index for index, message in enumerate(messages) if message["role"] != "system"), len(messages) - 1)
        system, turns = messages[:head], messages[head:]

        def ids_of(kept: list[Message]) -> list[int] | None:
            if self._is_huge(_texts_read(style, chat := Chat.of(kept + prefix, variables))):
                return None
            ids = style.encode(self.tokenizer, chat)
            return ids if len(ids) <= room else None

        def with_last_cut(cut: int) -> list[Message]:
            return [*system, {**turns[-1], "content": turns[-1]["content"][cut:]}]

        if (ids := ids_of(messages)) is not None:
            return Fit((*messages, *prefix), tuple(ids), 0, 0)
        # What is kept starts with a user's turn, as templates that check the order of roles demand.
        starts = [index for index, turn in enumerate(turns) if index and turn["role"] == "user"]
        chosen = bisect_left(starts, True, key=lambda start: ids_of(system + turns[start:]) is not None)
        if chosen < len(starts):
            kept, dropped, cut = system + turns[starts[chosen] :], starts[chosen], 0
        else:
            cuts = range(len(turns[-1]["content"]))
            cut = bisect_left(cuts, True, key=lambda cut: ids_of(with_last_cut(cut)) is not None)
            if cut == len(cuts) and prefix and prefix[0]["content"]:
                raise ContextLengthError(
                    f"The reply so far{', the system prompt' if system else ''} and {reserve:,} more tokens would "
                    f"leave no room for a message in this model's context of {self.context_length:,}. "
                    "Shorten the reply, or ask for fewer new tokens."
                )
            if cut == len(cuts):
                raise ContextLengthError(
                    f"{'The system prompt and a' if system else 'A'} reply of {reserve:,} tokens would leave no room "
                    f"for a message in this model's context of {self.context_length:,}. "
                    f"{'Shorten the system prompt, or ask' if system else 'Ask'} for fewer new tokens."
                )
            kept, dropped = with_last_cut(cut), len(turns) - 1
        return Fit(
            (*kept, *prefix), tuple(style.encode(self.tokenizer, Chat.of(kept + prefix, variables))), dropped, cut
        )

    def _format(self, name: str | None, variables: TemplateKwargs) -> ChatFormat:
        if name is not None and name not in self.formats:
            raise RequestError(f"This model has no chat format {name!r}. Choose from: {', '.join(self.formats)}.")
        style = self.formats[name or next(iter(self.formats))]
        for key, value in variables.items():
            # Clients send these to every model, and they ask for what happens anyway.
            idle = (key, value) == ("add_generation_prompt", True) or (
                (key, value) == ("enable_thinking", False) and not style.reasoning_markers
            )
            if key not in style.options and not idle:
                known = ", ".join(sorted(style.options)) or "nothing"
                raise RequestError(f"chat_template_kwargs cannot set {key!r:.40} for this model. It can set: {known}.")
        return style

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


def checked_kwargs(kwargs: TemplateKwargs | None) -> dict[str, Any]:
    """A copy as plain data, which can go to another process, and offers a template nothing to call."""
    if kwargs is None:
        return {}
    try:
        variables: dict[str, Any] = json.loads(json.dumps({**kwargs}, ensure_ascii=False).encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise RequestError(f"chat_template_kwargs must map names to values that JSON can hold: {error}.") from error
    for name in ("add_generation_prompt", "enable_thinking"):  # a template would take "false" for true
        if not isinstance(variables.get(name, False), bool):
            raise RequestError(f"{name} must be true or false.")
    return variables


def _texts_read(style: ChatFormat, chat: Chat) -> list[str]:
    messages = chat.messages[-1:] if style.continues else chat.messages
    values = [str(value) for value in chat.variables.values()]
    return [*(message["content"] for message in messages), chat.prefix, *values]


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
        if (prefix := message.get("prefix")) is not None and prefix is not False:
            if prefix is not True or role != "assistant" or not 1 < number == len(messages):
                raise RequestError(
                    f"Message {number} has prefix={prefix!r:.40}. Set it to true only on the last message, which must "
                    "be the assistant's and follow another."
                )
            checked[-1] = {**checked[-1], "prefix": True}
    return checked


def without_prefix(messages: Sequence[Message], model: str) -> Sequence[Message]:
    """For an engine that cannot prefill. An empty prefix asks for nothing, and any other is refused."""
    if not any(isinstance(message, Mapping) and message.get("prefix") for message in messages):
        return messages
    if checked_messages(messages)[-1]["content"]:
        raise RequestError(f"{model} cannot continue a reply (prefill). Leave out the prefix, or choose another model.")
    return messages[:-1]
