"""The half of an engine that needs no weights: text to ids and back, and the checks of a request."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from engines.decoding.jobs import Request
from engines.errors import RequestError
from engines.protocol import Fit, Message, ModelInfo, Prompt
from engines.settings import Sampling
from engines.text.prompts import Prompter, checked_text


class TextSide:
    """See `Engine` for what each public method promises."""

    def __init__(self, info: ModelInfo, prompter: Prompter, stop_ids: Collection[int]) -> None:
        self.info = info
        self._prompter, self._stop_ids = prompter, frozenset(stop_ids)

    def text_parts(self) -> tuple[ModelInfo, Prompter, frozenset[int]]:
        """What another process needs to make this half. It can be pickled."""
        return self.info, self._prompter, self._stop_ids

    def encode(self, text: str, *, parse_special: bool = True, add_start: bool = True) -> list[int]:
        return self._prompter.tokenizer.encode(checked_text(text), parse_special=parse_special, add_start=add_start)

    def decode(self, ids: Sequence[int], *, keep_special: bool = False) -> str:
        return self._prompter.tokenizer.decode(self._prompter.checked_ids(ids), keep_special=keep_special)

    def token_bytes(self, token_id: int, *, first: bool = False) -> bytes:
        return self._prompter.tokenizer.token_bytes(*self._prompter.checked_ids([token_id]), first=first)

    def prompt_ids(self, prompt: Prompt, *, chat_format: str | None = None) -> list[int]:
        return self._prompter.encode(prompt, chat_format, reserve=1).ids

    def fit(self, messages: Sequence[Message], reserve: int, *, chat_format: str | None = None) -> Fit:
        return self._prompter.fit(messages, reserve, chat_format)

    def _request(self, prompt: Prompt, sampling: Sampling | None, chat_format: str | None) -> Request:
        settings, guard = (sampling or Sampling()).over(self.info.defaults), None
        if (token := max(settings.logit_bias or [0])) >= self.info.vocab_size:
            raise RequestError(f"logit_bias names the id {token}, but this model's end at {self.info.vocab_size - 1}.")
        encoded = self._prompter.encode(prompt, chat_format, reserve=1)
        if settings.json_schema is not None:
            from engines.decoding.schema import SchemaGuard

            guard = SchemaGuard(settings.json_schema, self._schema_vocabulary, self._stop_ids)
        return Request(encoded, settings, guard)

    def _ids_to_read(self, prompt: Prompt, start: int = 1, alternatives: int = 0) -> list[int]:
        """For scores or logits, which leave no room for a reply."""
        ids = self._prompter.encode(prompt, None, reserve=0).ids
        if start < 1 or alternatives < 0:
            raise RequestError("Scoring starts at index 1 or later, with 0 or more alternatives.")
        return ids

    @cached_property
    def _schema_vocabulary(self) -> Any:
        from engines.decoding.schema import schema_vocabulary

        return schema_vocabulary(self._prompter.tokenizer)


def paired(
    prompts: Sequence[Prompt], sampling: Sampling | Sequence[Sampling] | None
) -> list[tuple[Prompt, Sampling | None]]:
    """The arguments of `stream_many`, one pair a request."""
    each: Sequence[Sampling | None] = sampling if isinstance(sampling, Sequence) else [sampling] * len(prompts)
    if isinstance(prompts, str) or len(each) != len(prompts):
        raise RequestError("Give a list of prompts, with one Sampling for all of them or one for each.")
    return list(zip(prompts, each, strict=True))
