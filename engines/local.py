"""The engine for a model in this process: requests become jobs on the compute loop."""

from collections.abc import AsyncGenerator, Collection, Generator, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import Any

import numpy as np

from engines.decoding.jobs import Generation, Reading, Request
from engines.decoding.relay import JobMaker, arelay, relay
from engines.decoding.sampler import describe_tokens
from engines.decoding.scheduler import Scheduler
from engines.errors import RequestError
from engines.protocol import Activity, Delta, Fit, Message, ModelInfo, Prompt, TokenLogprob
from engines.settings import Sampling
from engines.text.prompts import Prompter, checked_text

_LONGEST_SLIDE = 8192  # new tokens; no context ends such a reply


class LocalEngine:
    """See `Engine` for what each method promises."""

    def __init__(self, info: ModelInfo, prompter: Prompter, stop_ids: Collection[int], scheduler: Scheduler) -> None:
        self.info, self.scheduler = info, scheduler
        self._prompter, self._stop_ids = prompter, frozenset(stop_ids)

    def activity(self) -> Activity:
        return Activity(len(self.scheduler.running), len(self.scheduler.waiting), self.scheduler.prefixes.nbytes)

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

    def stream(
        self, prompt: Prompt, sampling: Sampling | None = None, *, chat_format: str | None = None
    ) -> Generator[Delta, None, None]:
        return _without_index(self.stream_many([prompt], sampling, chat_format=chat_format))

    def astream(
        self, prompt: Prompt, sampling: Sampling | None = None, *, chat_format: str | None = None
    ) -> AsyncGenerator[Delta, None]:
        return arelay(self.scheduler, [self.generation(prompt, sampling, chat_format)])

    def stream_many(
        self,
        prompts: Sequence[Prompt],
        sampling: Sampling | Sequence[Sampling] | None = None,
        *,
        chat_format: str | None = None,
    ) -> Generator[tuple[int, Delta], None, None]:
        each = sampling if isinstance(sampling, Sequence) else [sampling] * len(prompts)
        if isinstance(prompts, str) or len(each) != len(prompts):
            raise RequestError("Give a list of prompts, with one Sampling for all of them or one for each.")
        return relay(self.scheduler, [self.generation(*pair, chat_format) for pair in zip(prompts, each, strict=True)])

    def generation(self, prompt: Prompt, sampling: Sampling | None, chat_format: str | None = None) -> JobMaker:
        """Check a request. A caller without threads makes the job, submits it to `scheduler` and steps that."""
        settings, guard = (sampling or Sampling()).over(self.info.defaults), None
        if (token := max(settings.logit_bias or [0])) >= self.info.vocab_size:
            raise RequestError(f"logit_bias names the id {token}, but this model's end at {self.info.vocab_size - 1}.")
        encoded = self._prompter.encode(prompt, chat_format, reserve=1)
        if settings.json_schema is not None:
            from engines.decoding.schema import SchemaGuard

            guard = SchemaGuard(settings.json_schema, self._schema_vocabulary, self._stop_ids)
        longest = self.info.context_length
        if "sliding_window" in self.info.capabilities:
            longest = max(longest, len(encoded.ids) + min(settings.max_tokens or 0, _LONGEST_SLIDE))
        model = self._prompter.tokenizer, self._stop_ids, longest, self.scheduler.runner.rank
        return partial(Generation, Request(encoded, settings, guard), *model)

    def logits(self, ids: Sequence[int]) -> np.ndarray:
        ids = self._prompter.encode(ids, None, reserve=0).ids
        result = np.empty((len(ids), self._prompter.vocab_size), np.float32)
        for _, (start, rows) in relay(self.scheduler, [partial(Reading, ids, 0, lambda at, rows: (at, rows.copy()))]):
            result[start : start + len(rows)] = rows
        return result

    def score(self, prompt: Prompt) -> list[float]:
        return [token.logprob for _, chunk in relay(self.scheduler, self._scoring(prompt, 1, 0)) for token in chunk]

    def ascore(
        self, prompt: Prompt, *, start: int = 1, alternatives: int = 0
    ) -> AsyncGenerator[list[TokenLogprob], None]:
        return arelay(self.scheduler, self._scoring(prompt, start, alternatives))

    def close(self) -> None:
        self.scheduler.close()

    def _scoring(self, prompt: Prompt, start: int, alternatives: int) -> list[JobMaker]:
        """One job, or none if there is nothing to score."""
        ids = self._prompter.encode(prompt, None, reserve=0).ids
        if start < 1 or alternatives < 0:
            raise RequestError("Scoring starts at index 1 or later, with 0 or more alternatives.")
        describe = partial(
            describe_tokens, alternatives=alternatives, vocab_size=self.info.vocab_size, rank=self.scheduler.runner.rank
        )

        def digest(at: int, rows: np.ndarray) -> list[TokenLogprob]:
            return describe(rows, ids[at + 1 : at + 1 + len(rows)])

        return [partial(Reading, ids[:-1], start - 1, digest)] if start < len(ids) else []

    @cached_property
    def _schema_vocabulary(self) -> Any:
        from engines.decoding.schema import schema_vocabulary

        return schema_vocabulary(self._prompter.tokenizer)


def _without_index(stream: Generator[tuple[int, Delta], None, None]) -> Generator[Delta, None, None]:
    with closing(stream):
        for _, delta in stream:
            yield delta
