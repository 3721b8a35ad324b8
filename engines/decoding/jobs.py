"""The kinds of work that the scheduler runs: writing a reply, and reading a text for its logits."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence

import numpy as np

from engines.decoding.sampler import Rank, Sampler, describe_token, log_softmax
from engines.errors import EngineError
from engines.protocol import Delta, FinishReason, Timings, TokenLogprob, Usage
from engines.runner import State
from engines.settings import Sampling
from engines.text.prompts import EncodedPrompt
from engines.text.stream import TextStream
from engines.text.tokenizer import Tokenizer


class Job(ABC):
    """One sequence. Other threads only set `cancelled`; the rest belongs to the thread that steps."""

    state: State  # given on admission
    reads_every_row = False  # if so, it neither takes from the prefix cache nor adds to it

    def __init__(self, ids: Sequence[int]) -> None:
        self.ids = list(ids)
        self.prompt_length = len(ids)
        self.cached_tokens = 0
        self.cancelled = False

    @property
    def pending(self) -> int:
        return len(self.ids) - self.state.length

    @abstractmethod
    def accept(self, logits: np.ndarray) -> None:
        """Take the logits of the rows just run. The job is done if that leaves nothing pending."""

    @abstractmethod
    def fail(self, error: EngineError) -> None: ...


class Generation(Job):
    def __init__(
        self,
        prompt: EncodedPrompt,
        settings: Sampling,
        tokenizer: Tokenizer,
        stop_ids: Collection[int],
        context_length: int,
        rank: Rank,
        deliver: Callable[[Delta | EngineError], None],
    ) -> None:
        super().__init__(prompt.ids)
        self._sampler = Sampler(settings, prompt.ids, tokenizer.size, rank)
        stop = (*(settings.stop or ()), *prompt.stop)
        self._text = TextStream(tokenizer, stop, after=prompt.ids if prompt.continues else ())
        self._longest = min(context_length, len(prompt.ids) + (settings.max_tokens or context_length))
        self._alternatives, self._vocab_size = settings.logprobs, tokenizer.size
        self._stop_ids, self._rank, self._deliver = stop_ids, rank, deliver
        self._arrived = time.perf_counter()
        self._first_token_at = 0.0

    def accept(self, logits: np.ndarray) -> None:
        row = logits[0]
        described: tuple[TokenLogprob, ...] = ()
        if self._alternatives is None:
            token = self._sampler.pick(row)
        else:
            logprobs = log_softmax(row)[: self._vocab_size]
            token = self._sampler.pick(row)
            described = (describe_token(logprobs, token, self._alternatives, self._rank),)
        self._first_token_at = self._first_token_at or time.perf_counter()
        ended = token in self._stop_ids
        text = "" if ended else self._text.push(token)
        if ended or self._text.stopped or len(self.ids) + 1 >= self._longest:
            text += self._text.flush()
            reason: FinishReason = "stop" if ended or self._text.stopped else "length"
            self._deliver(Delta(text, (token,), reason, *self._totals(), logprobs=described))
        else:
            self.ids.append(token)
            self._deliver(Delta(text, (token,), logprobs=described))

    def fail(self, error: EngineError) -> None:
        self._deliver(error)

    def _totals(self) -> tuple[Usage, Timings]:
        now, after_first = time.perf_counter(), len(self.ids) - self.prompt_length
        rate = after_first / (now - self._first_token_at) if after_first else 0.0
        usage = Usage(self.prompt_length, after_first + 1, self.cached_tokens)
        return usage, Timings(self._first_token_at - self._arrived, now - self._arrived, rate)


class Reading(Job):
    """Hands `consume` each chunk of logits with the position of its first row, then calls `finish`."""

    reads_every_row = True

    def __init__(
        self,
        ids: Sequence[int],
        consume: Callable[[int, np.ndarray], None],
        finish: Callable[[EngineError | None], None],
    ) -> None:
        super().__init__(ids)
        self._consume, self._finish = consume, finish

    def accept(self, logits: np.ndarray) -> None:
        self._consume(self.state.length - len(logits), logits)
        if not self.pending:
            self._finish(None)

    def fail(self, error: EngineError) -> None:
        self._finish(error)
