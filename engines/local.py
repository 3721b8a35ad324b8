"""The engine for a model in this process: requests become jobs on the compute loop."""

from collections.abc import AsyncGenerator, Collection, Generator, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from engines.decoding.jobs import Generation, Reading, Slide
from engines.decoding.relay import JobMaker, arelay, relay
from engines.decoding.sampler import describe_tokens
from engines.decoding.scheduler import Scheduler
from engines.protocol import Activity, Delta, ModelInfo, Prompt, TokenLogprob
from engines.settings import Sampling
from engines.text.prompts import Prompter
from engines.text_side import TextSide, paired

_LONGEST_SLIDE = 8192  # new tokens; no context ends such a reply


class LocalEngine(TextSide):
    """See `Engine` for what each method promises."""

    def __init__(
        self, info: ModelInfo, prompter: Prompter, stop_ids: Collection[int], scheduler: Scheduler, window: int = 0
    ) -> None:
        """With a `window`, a reply may run past the context, and the model sees that many of the last tokens."""
        super().__init__(info, prompter, stop_ids)
        self.scheduler, self._window = scheduler, window

    def activity(self) -> Activity:
        scheduler = self.scheduler
        return Activity(
            len(scheduler.running), len(scheduler.waiting), scheduler.prefixes.nbytes, scheduler.memory.taken
        )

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
        return relay(self.scheduler, [self.generation(*pair, chat_format) for pair in paired(prompts, sampling)])

    def generation(self, prompt: Prompt, sampling: Sampling | None, chat_format: str | None = None) -> JobMaker:
        """Check a request. A caller without threads makes the job, submits it to `scheduler` and steps that."""
        request = self._request(prompt, sampling, chat_format)
        longest, runner, slide = self.info.context_length, self.scheduler.runner, None
        if self._window:
            slide = Slide(self._window, runner.new_state)
            longest = max(longest, len(request.prompt.ids) + min(request.settings.max_tokens or 0, _LONGEST_SLIDE))
        model = self._prompter.tokenizer, self._stop_ids, longest, runner.rank
        return partial(Generation, request, *model, slide=slide)

    def logits(self, ids: Sequence[int]) -> np.ndarray:
        ids = self._ids_to_read(ids)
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
        ids = self._ids_to_read(prompt, start, alternatives)
        describe = partial(
            describe_tokens, alternatives=alternatives, vocab_size=self.info.vocab_size, rank=self.scheduler.runner.rank
        )

        def digest(at: int, rows: np.ndarray) -> list[TokenLogprob]:
            return describe(rows, ids[at + 1 : at + 1 + len(rows)])

        return [partial(Reading, ids[:-1], start - 1, digest)] if start < len(ids) else []


def _without_index(stream: Generator[tuple[int, Delta], None, None]) -> Generator[Delta, None, None]:
    with closing(stream):
        for _, delta in stream:
            yield delta
