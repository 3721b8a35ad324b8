"""The engine for a model in this process: requests become jobs on the compute loop."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from queue import SimpleQueue

import numpy as np

from engines.decoding.jobs import Generation, Job, Reading
from engines.decoding.loop import LOOP
from engines.decoding.sampler import log_softmax
from engines.decoding.scheduler import PREFIX_BUDGET, Scheduler
from engines.errors import EngineError, RequestError
from engines.protocol import Delta, Fit, Message, ModelInfo, Prompt
from engines.runner import Runner
from engines.settings import Sampling
from engines.text.prompts import EncodedPrompt, Prompter, checked_text

_Request = tuple[EncodedPrompt, Sampling]


class LocalEngine:
    """See `Engine` for what each method promises."""

    def __init__(
        self,
        info: ModelInfo,
        prompter: Prompter,
        stop_ids: Collection[int],
        runner: Runner,
        *,
        prefix_budget: int = PREFIX_BUDGET,
    ) -> None:
        self.info = info
        self.scheduler = Scheduler(runner, prefix_budget=prefix_budget)
        self._prompter, self._stop_ids = prompter, frozenset(stop_ids)

    def encode(self, text: str) -> list[int]:
        return self._prompter.tokenizer.encode(checked_text(text))

    def decode(self, ids: Sequence[int]) -> str:
        return self._prompter.tokenizer.decode(self._prompter.checked_ids(ids))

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
        return self._astream(self._request(prompt, sampling, chat_format))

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
        return self._stream([self._request(*pair, chat_format) for pair in zip(prompts, each, strict=True)])

    def generation(
        self, prompt: Prompt, sampling: Sampling | None, deliver: Callable[[Delta | EngineError], None]
    ) -> Generation:
        """A job for a caller that submits it to `scheduler` and steps that itself, with no thread."""
        return self._job(self._request(prompt, sampling, None), deliver)

    def logits(self, ids: Sequence[int]) -> np.ndarray:
        ids = self._prompter.encode(ids, None, reserve=0).ids
        result = np.empty((len(ids), self._prompter.vocab_size), np.float32)

        def consume(start: int, logits: np.ndarray) -> None:
            result[start : start + len(logits)] = logits

        self._read(ids, consume)
        return result

    def score(self, prompt: Prompt) -> list[float]:
        ids = self._prompter.encode(prompt, None, reserve=0).ids
        scores: list[float] = []

        def consume(start: int, logits: np.ndarray) -> None:
            scores.extend(float(log_softmax(row)[ids[start + index + 1]]) for index, row in enumerate(logits))

        if len(ids) > 1:
            self._read(ids[:-1], consume)
        return scores

    def close(self) -> None:
        self.scheduler.close()

    def _request(self, prompt: Prompt, sampling: Sampling | None, chat_format: str | None) -> _Request:
        settings = (sampling or Sampling()).over(self.info.defaults)
        if (token := max(settings.logit_bias or [0])) >= self.info.vocab_size:
            raise RequestError(f"logit_bias names the id {token}, but this model's end at {self.info.vocab_size - 1}.")
        return self._prompter.encode(prompt, chat_format, reserve=1), settings

    def _job(self, request: _Request, deliver: Callable[[Delta | EngineError], None]) -> Generation:
        tokenizer, rank = self._prompter.tokenizer, self.scheduler.runner.rank
        return Generation(*request, tokenizer, self._stop_ids, self.info.context_length, rank, deliver)

    @contextmanager
    def _running(self, *jobs: Job) -> Iterator[None]:
        try:
            self.scheduler.submit(*jobs)
            LOOP.wake(self.scheduler)
            yield
        finally:
            for job in jobs:
                job.cancelled = True

    def _stream(self, requests: list[_Request]) -> Generator[tuple[int, Delta], None, None]:
        arrivals: SimpleQueue[tuple[int, Delta | EngineError]] = SimpleQueue()

        def deliver(index: int, item: Delta | EngineError) -> None:
            arrivals.put((index, item))

        unfinished = len(requests)
        with self._running(*(self._job(request, partial(deliver, index)) for index, request in enumerate(requests))):
            while unfinished:
                index, item = arrivals.get()
                if isinstance(item, EngineError):
                    raise item
                unfinished -= item.finish_reason is not None
                yield index, item

    async def _astream(self, request: _Request) -> AsyncGenerator[Delta, None]:
        arrivals: asyncio.Queue[Delta | EngineError] = asyncio.Queue()
        event_loop = asyncio.get_running_loop()

        def deliver(item: Delta | EngineError) -> None:
            try:
                event_loop.call_soon_threadsafe(arrivals.put_nowait, item)
            except RuntimeError:  # the event loop has closed, so nobody is reading
                job.cancelled = True

        job = self._job(request, deliver)
        with self._running(job):
            while True:
                item = await arrivals.get()
                if isinstance(item, EngineError):
                    raise item
                yield item
                if item.finish_reason:
                    return

    def _read(self, ids: list[int], consume: Callable[[int, np.ndarray], None]) -> None:
        outcome: SimpleQueue[EngineError | None] = SimpleQueue()
        with self._running(Reading(ids, consume, outcome.put)):
            if error := outcome.get():
                raise error


def _without_index(stream: Generator[tuple[int, Delta], None, None]) -> Generator[Delta, None, None]:
    with closing(stream):
        for _, delta in stream:
            yield delta
