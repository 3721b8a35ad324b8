"""The engine for a model on another server. It has text, and neither ids nor probabilities."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from engines.base import BaseEngine, EngineRequest
from engines.bridge import Deliver, Source, from_coroutine
from engines.errors import RequestError
from engines.protocol import Activity, Fit, Message, ModelInfo, Prompt, TemplateKwargs
from engines.remote.connection import Connection
from engines.remote.dialects import OFF, Dialect
from engines.remote.reply import RemoteReply
from engines.settings import Sampling
from engines.text.prompts import checked_messages, checked_text, without_prefix

# Low for English, so that a conversation which seems to fit nearly always does.
_BYTES_PER_TOKEN = 3
_TOKENS_PER_MESSAGE = 8


class RemoteEngine(BaseEngine):
    """See `Engine`. What only the server can refuse, such as an overlong prompt, is raised by the iteration."""

    def __init__(self, info: ModelInfo, name: str, model: str, dialect: Dialect, connection: Connection) -> None:
        """`name` is for visitors, and `model` for the server."""
        super().__init__(info)
        self._name, self._model, self._dialect, self._connection = name, model, dialect, connection

    def activity(self) -> Activity:
        return Activity(len(self._readers), 0, 0)

    def fit(
        self,
        messages: Sequence[Message],
        reserve: int,
        *,
        chat_format: str | None = None,
        chat_template_kwargs: TemplateKwargs | None = None,
    ) -> Fit:
        """By an estimate, so only whole turns are left out. The server judges what remains."""
        self._check_format(chat_format, chat_template_kwargs)
        checked = self._checked(messages)
        if self.info.kind == "base" or not self.info.context_length:
            return Fit(tuple(checked), (), 0, 0)
        sizes = [len(m["content"].encode()) // _BYTES_PER_TOKEN + _TOKENS_PER_MESSAGE for m in self._sent(checked)]
        head = next((index for index, message in enumerate(checked) if message["role"] != "system"), len(checked))
        start, excess = head, sum(sizes) + reserve - self.info.context_length
        for index in range(head + 1, len(checked)):
            if excess > 0 and checked[index]["role"] == "user":
                start, excess = index, excess - sum(sizes[start:index])
        return Fit((*checked[:head], *checked[start:]), (), start - head, 0)

    def _no_tokenizer(self, *arguments: Any, **options: Any) -> NoReturn:
        raise self._lacks("shows neither its tokenizer nor token ids")

    encode = decode = token_bytes = prompt_ids = _no_tokenizer

    def _lacks(self, what: str) -> RequestError:
        return RequestError(f"{self._name} runs on another server, and {what}. Choose a local model for this.")

    def _source(self, request: EngineRequest) -> Source:
        sampling = request.sampling or Sampling()
        if request.work != "generate" or sampling.logprobs is not None or sampling.prompt_logprobs is not None:
            raise self._lacks("gives Terrarium no log-probabilities")
        self._check_format(request.chat_format, request.chat_template_kwargs)
        settings, content = self._settings(sampling), self._content(request.prompt)
        if "prompt" in content and settings.json_schema is not None:
            raise self._lacks("follows a JSON schema only in a chat")
        route = "/completions" if "prompt" in content else "/chat/completions"
        body = {"model": self._model, **content, **self._dialect.body(settings)}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        markers = self.info.reasoning_markers if settings.json_schema is None else None  # or it would not be JSON
        connection = self._connection

        async def exchange(emit: Deliver) -> None:
            reply = RemoteReply(connection.failures, connection.secrets.reply_filter(), markers, settings.max_tokens)
            await connection.complete(route, body, reply, emit)

        return from_coroutine(exchange)

    def _settings(self, sampling: Sampling) -> Sampling:
        if refused := refused_settings(sampling, self.info.unsupported_settings):
            raise RequestError(
                f"{self._name} runs on another server, which does not take {' or '.join(refused)}. "
                f"Leave {'them' if refused[1:] else 'it'} out, or choose another model."
            )
        left_out: dict[str, Any] = dict.fromkeys(self.info.unsupported_settings)
        return replace(sampling.over(self.info.defaults), **left_out)

    def _content(self, prompt: Prompt) -> dict[str, Any]:
        if isinstance(prompt, str):
            if self.info.kind == "chat" and not self._dialect.continues_text:
                raise self._lacks("takes chat messages, but no raw text to continue")
            return {"prompt": checked_text(prompt)}
        if isinstance(prompt, bytes) or not isinstance(prompt, Sequence):
            raise RequestError("A remote model's prompt is text, or a list of messages.")
        if prompt and not isinstance(prompt[0], Mapping):
            raise self._lacks("takes text, but no token ids")
        messages = self._checked(prompt)
        return {"prompt": messages[-1]["content"]} if self.info.kind == "base" else {"messages": self._sent(messages)}

    def _checked(self, messages: Sequence[Any]) -> Sequence[Message]:
        """Many servers answer a prefix with a new turn, and nothing in their answer shows it."""
        return without_prefix(checked_messages(messages), self._name)

    def _sent(self, messages: Sequence[Message]) -> list[Message]:
        """Without the reasoning of earlier replies, which servers keep apart from their text."""
        opening, ending = map(re.escape, self.info.reasoning_markers or ("", ""))
        thought = re.compile(rf"\A\s*{opening}.*?{ending}\s*(?=\S)", re.DOTALL)
        return [{**m, "content": thought.sub("", m["content"])} if m["role"] == "assistant" else m for m in messages]

    def _check_format(self, name: str | None, variables: TemplateKwargs | None) -> None:
        if variables:
            raise self._lacks("takes no chat_template_kwargs")
        if name not in (None, *self.info.chat_formats):
            raise RequestError(f"This model has no chat format {name!r}. Choose from: {self.info.chat_formats[0]}.")


def refused_settings(sampling: Sampling, unsupported: Sequence[str]) -> list[str]:
    """Many clients send every setting that they know, so one that is off is let through."""
    return [name for name in unsupported if getattr(sampling, name) not in (None, OFF[name])]
